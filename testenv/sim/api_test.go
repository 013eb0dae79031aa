package sim_test

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

func unavailable(t *testing.T, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf("SKIPPED: "+format, args...)
}

func parse(text string) kube.Object {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(err)
	}
	return data
}

// server is either API server, with calls that end the test when they fail.
type server struct {
	kube.Client
	t *testing.T
}

func connect(t *testing.T, config *rest.Config) server {
	client, err := kube.NewClient(config, 0, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return server{client, t}
}

func (s server) create(ref kube.Ref, text string) kube.Object {
	s.t.Helper()
	created, err := s.Create(s.t.Context(), ref, parse(text).With(ref.Name, "metadata", "name"))
	require.NoError(s.t, err)
	return created
}

func (s server) fetch(ref kube.Ref) kube.Object {
	s.t.Helper()
	object, err := s.Fetch(s.t.Context(), ref)
	require.NoError(s.t, err)
	return object
}

func (s server) patch(ref kube.Ref, text string) {
	s.t.Helper()
	require.NoError(s.t, s.Patch(s.t.Context(), ref, parse(text)))
}

func (s server) until(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(45 * time.Second); !holds(); time.Sleep(100 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "waiting until "+what)
	}
}

// apiContract is what the model and a real server must agree on.
func apiContract() map[string]func(*testing.T, server) {
	return map[string]func(*testing.T, server){
		"writes": testWrites, "lists": testLists, "defaults": testDefaults, "daemonset": testDaemonSet, "policy": testPolicy, "tokens": testTokens,
	}
}

func TestModelAPI(t *testing.T) {
	for name, test := range apiContract() {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, connect(t, sim.New(sim.Options{Installer: sim.Bare}).Client(nil).Config()))
			})
		})
	}
}

func testWrites(t *testing.T, s server) {
	ctx, ref := t.Context(), kube.ConfigMaps.In(kube.System, "writes")
	refused := func(want metav1.StatusReason, err error) {
		t.Helper()
		assert.Equal(t, want, apierrors.ReasonForError(err), err)
	}
	refused(metav1.StatusReasonNotFound, s.Patch(ctx, ref, parse("{}")))
	first := s.create(ref, "{data: {a: b, c: d}, unknown: dropped}")
	assert.Nil(t, first.Field("unknown"))
	assert.NotZero(t, first.Meta().CreationTimestamp)
	_, err := s.Create(ctx, ref, first.Declared())
	refused(metav1.StatusReasonAlreadyExists, err)

	s.patch(ref, "data: {a: b}")
	assert.Equal(t, first.Meta().ResourceVersion, s.fetch(ref).Meta().ResourceVersion, "a write that changes nothing")
	s.patch(ref, "data: {a: null}")
	assert.JSONEq(t, `{"c":"d"}`, string(s.fetch(ref).Field("data")))

	_, err = s.Update(ctx, ref, first)
	refused(metav1.StatusReasonConflict, err)
	refused(metav1.StatusReasonConflict, s.Patch(ctx, ref, parse("data: {e: f}").With(first.Meta().ResourceVersion, "metadata", "resourceVersion")))
	refused(metav1.StatusReasonInvalid, s.Patch(ctx, ref, parse("metadata: {uid: other}")))
	_, err = s.Update(ctx, ref, s.fetch(ref).With("other", "metadata", "uid"))
	refused(metav1.StatusReasonConflict, err)
	refused(metav1.StatusReasonInvalid, s.Patch(ctx, ref, parse("metadata: {labels: {a: not a label}}")))
	refused(metav1.StatusReasonConflict, s.Delete(ctx, ref, *metav1.NewPreconditionDeleteOptions("other")))
	require.NoError(t, s.Delete(ctx, ref, metav1.DeleteOptions{}))
	assert.Nil(t, s.fetch(ref))
}

func testLists(t *testing.T, s server) {
	const count = 520 // over one page
	for i := range count {
		s.create(kube.Secrets.In([]string{kube.System, "default"}[i%2], fmt.Sprint("list-", i)), fmt.Sprintf(`metadata: {labels: {list: "%d"}}`, i%4))
	}
	for query, want := range map[kube.Query]int{
		{Labels: "list"}: count, {Labels: "list", Namespace: "default"}: count / 2,
		{Labels: "list in (1,2),list!=2"}: count / 4, {Fields: "metadata.name=list-7,type=Opaque"}: 1,
	} {
		query.Kind = kube.Secrets
		items, err := kube.List[metav1.PartialObjectMetadata](t.Context(), s.Reader, query)
		require.NoError(t, err)
		require.Len(t, items, want, query)
		assert.Empty(t, items[0].Kind)
	}
	_, err := kube.List[kube.Object](t.Context(), s.Reader, kube.Query{Kind: kube.Pods, Fields: "spec.unknown=1"})
	assert.True(t, apierrors.IsBadRequest(err), err)
	_, err = kube.List[kube.Object](t.Context(), s.Reader, kube.Query{Kind: "example.test/v1/things"})
	assert.True(t, apierrors.IsNotFound(err), err)
}

func testDefaults(t *testing.T, s server) {
	ref := kube.DaemonSets.In(kube.System, "defaults")
	created := s.create(ref, `
spec:
  selector: {matchLabels: {app: defaults}}
  template:
    metadata: {labels: {app: defaults}}
    spec:
      nodeSelector: {pool: none}
      serviceAccountName: a
      containers:
      - {name: c, image: "c:1", ports: [{containerPort: 1}], livenessProbe: {httpGet: {port: 1}}, env: [{name: E, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]}
      volumes: [{name: a, hostPath: {path: /a}}, {name: b, configMap: {name: b}}]`)
	assert.JSONEq(t, string(parse(`
revisionHistoryLimit: 10
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
selector: {matchLabels: {app: defaults}}
template:
  metadata: {labels: {app: defaults}}
  spec:
    nodeSelector: {pool: none}
    serviceAccountName: a
    serviceAccount: a
    dnsPolicy: ClusterFirst
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    containers:
    - name: c
      image: c:1
      imagePullPolicy: IfNotPresent
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      ports: [{containerPort: 1, protocol: TCP}]
      livenessProbe: {httpGet: {port: 1, path: /, scheme: HTTP}, failureThreshold: 3, periodSeconds: 10, successThreshold: 1, timeoutSeconds: 1}
      env: [{name: E, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}]
    volumes: [{name: a, hostPath: {path: /a, type: ""}}, {name: b, configMap: {name: b, defaultMode: 420}}]`)), string(created.Declared().Field("spec")))

	s.patch(ref, "metadata: {labels: {a: b}}")
	assert.EqualValues(t, 1, s.fetch(ref).Meta().Generation)
	s.patch(ref, "spec: {updateStrategy: {type: OnDelete}}")
	meta := s.fetch(ref).Meta()
	assert.EqualValues(t, 2, meta.Generation)
	assert.Equal(t, "1", meta.Annotations[appsv1.DeprecatedTemplateGeneration])
	assert.True(t, apierrors.IsInvalid(s.Patch(t.Context(), ref, parse("spec: {selector: {matchLabels: {b: c}}, template: {metadata: {labels: {b: c}}}}"))))
}

// daemonPods stands in for the kubelet by finishing deletions, and returns the test's other pods by node.
func daemonPods(s server) map[string]*corev1.Pod {
	pods, err := kube.List[corev1.Pod](s.t.Context(), s.Reader, kube.Query{Kind: kube.Pods, Labels: "app=daemon"})
	require.NoError(s.t, err)
	byNode := map[string]*corev1.Pod{}
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			require.NoError(s.t, s.Delete(s.t.Context(), kube.Pods.In(pod.Namespace, pod.Name), *metav1.NewDeleteOptions(0)))
		} else if pod.Spec.NodeName != "" {
			byNode[pod.Spec.NodeName] = pod
		}
	}
	return byNode
}

func testDaemonSet(t *testing.T, s server) {
	ctx, ref := t.Context(), kube.DaemonSets.In(kube.System, "daemon")
	settled := func(current, updated int32) map[string]*corev1.Pod {
		t.Helper()
		ds := new(appsv1.DaemonSet)
		defer func() { t.Logf("want %d current and %d updated: %s", current, updated, kube.Encode(ds.Status)) }()
		s.until("the DaemonSet has settled", func() bool {
			ds = kube.MustAs[appsv1.DaemonSet](s.fetch(ref))
			return len(daemonPods(s)) == int(current) && ds.Status.ObservedGeneration == ds.Generation &&
				ds.Status.CurrentNumberScheduled == current && ds.Status.UpdatedNumberScheduled == updated
		})
		return daemonPods(s)
	}
	for _, name := range []string{"a", "b", "c"} {
		s.create(kube.Node(name), `{metadata: {labels: {pool: test}}, status: {capacity: {pods: "9"}}}`)
	}
	s.create(ref, `
spec:
  selector: {matchLabels: {app: daemon}}
  template:
    metadata: {labels: {app: daemon}}
    spec: {nodeSelector: {pool: test}, tolerations: [{operator: Exists}], containers: [{name: c, image: "c:1"}]}`)
	first := settled(3, 3)

	// A gate added under OnDelete restarts nothing, and takes the pod off a labelled node.
	s.patch(ref, `
spec:
  updateStrategy: {type: OnDelete}
  template: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: gate, operator: DoesNotExist}]}]}}}}}`)
	settled(3, 0)
	s.patch(kube.Node("c"), "metadata: {labels: {gate: closed}}")
	assert.NotContains(t, settled(2, 0), "c")

	// RollingUpdate spares the pod that carries the newest revision's hash.
	revisions, err := kube.List[appsv1.ControllerRevision](ctx, s.Reader, kube.Query{Kind: kube.Revisions, Labels: "app=daemon"})
	require.NoError(t, err)
	require.Len(t, revisions, 2)
	newest := slices.MaxFunc(revisions, func(a, b *appsv1.ControllerRevision) int { return int(a.Revision - b.Revision) })
	s.patch(kube.Pods.In(kube.System, first["a"].Name), fmt.Sprintf("metadata: {labels: {controller-revision-hash: %q}}", newest.Labels["controller-revision-hash"]))
	settled(2, 1)
	s.patch(ref, "spec: {updateStrategy: {type: RollingUpdate}}")
	rolled := settled(2, 2)
	assert.Equal(t, first["a"].UID, rolled["a"].UID)
	assert.NotEqual(t, first["b"].UID, rolled["b"].UID)

	// A DaemonSet of another name adopts the orphans, and their revision with them.
	declared := s.fetch(ref).Declared()
	require.NoError(t, s.Delete(ctx, ref, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.until("the DaemonSet is gone", func() bool { return s.fetch(ref) == nil })
	assert.Empty(t, daemonPods(s)["a"].OwnerReferences)
	ref.Name = "heir"
	s.create(ref, string(declared))
	adopted := settled(2, 2)
	assert.Equal(t, rolled["b"].UID, adopted["b"].UID)
	assert.Equal(t, "heir", adopted["b"].OwnerReferences[0].Name)

	require.NoError(t, s.Evict(ctx, kube.Pods.In(kube.System, adopted["b"].Name), adopted["b"].UID))
	s.until("the evicted pod is replaced", func() bool { pod := daemonPods(s)["b"]; return pod != nil && pod.UID != adopted["b"].UID })

	require.NoError(t, s.Delete(ctx, ref, metav1.DeleteOptions{}))
	s.until("its pods and revisions are collected", func() bool {
		return len(daemonPods(s)) == 0 && s.fetch(kube.Revisions.In(kube.System, newest.Name)) == nil
	})
}

func installPolicy(s server, refused string) kube.Object {
	s.create(kube.PolicyBindings.In("", "kpmigrate"), "spec: {policyName: kpmigrate, validationActions: [Deny]}")
	return s.create(kube.Policies.In("", "kpmigrate"), fmt.Sprintf(`
metadata: {annotations: {kpmigrate.io/refuses: %[1]s}}
spec:
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}
  validations: [{message: retired, expression: "!has(object.metadata.ownerReferences) || object.metadata.ownerReferences[0].name != '%[1]s'"}]`, refused))
}

func testPolicy(t *testing.T, s server) {
	policy := installPolicy(s, "old")
	assert.JSONEq(t, `"Fail"`, string(policy.Field("spec", "failurePolicy")))
	assert.JSONEq(t, string(parse(`{matchPolicy: Equivalent, namespaceSelector: {}, objectSelector: {},
  resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: "*"}]}`)), string(policy.Field("spec", "matchConstraints")))
	ref := kube.Pods.In(kube.System, "trial")
	try := func(owner string) error {
		return s.TryCreate(t.Context(), ref, parse(`{metadata: {name: trial, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, uid: u, name: `+owner+`}]},
  spec: {containers: [{name: c, image: c}]}}`))
	}
	s.until("the policy acts", func() bool { return apierrors.IsInvalid(try("old")) })
	assert.ErrorContains(t, try("old"), "ValidatingAdmissionPolicy 'kpmigrate' with binding 'kpmigrate' denied request: retired")
	s.until("another owner's pod passes", func() bool { return try("new") == nil })
	assert.Nil(t, s.fetch(ref))
}

func testTokens(t *testing.T, s server) {
	account, _ := layout.Account()
	ref := kube.Secrets.In(kube.System, "token")
	issue := func() (token []byte) {
		_, err := s.Create(t.Context(), ref, layout.NewToken(ref.Name, "w1"))
		require.NoError(t, err)
		s.until("it is filled in", func() bool { token = kube.MustAs[corev1.Secret](s.fetch(ref)).Data["token"]; return token != nil })
		return token
	}
	s.create(account, "{}")
	assert.NotEmpty(t, issue())
	require.NoError(t, s.Delete(t.Context(), account, metav1.DeleteOptions{}))
	s.until("it goes with its account", func() bool { return s.fetch(ref) == nil })
}
