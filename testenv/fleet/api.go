//go:build linux

package fleet

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/testenv/controlplane"
)

//go:embed assets/cluster.yaml
var clusterObjects string

const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
 "rules": [{"level": "Metadata", "users": ["` + controlplane.Operator + `"]}]}`

func (f *Fleet) startControlPlane(ctx context.Context) error {
	err := os.WriteFile(f.path("audit.json"), []byte(auditPolicy), 0o600)
	if err != nil {
		return err
	}
	f.plane, err = controlplane.Start(ctx, "--disable-admission-plugins=TaintNodesByCondition",
		"--kubelet-preferred-address-types=InternalIP", // by default a request for a log looks the node's name up in DNS
		"--audit-policy-file="+f.path("audit.json"), "--audit-log-path="+f.path("audit.log"), "--audit-log-maxsize=100000")
	if err != nil {
		return err
	}
	context.AfterFunc(f.plane.Life, f.end)
	config := rest.CopyConfig(f.plane.Config)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	f.client, err = kubernetes.NewForConfig(config)
	return err
}

// install creates what kubeadm would have.
func (f *Fleet) install(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, f.Kubectl(), "--kubeconfig", f.plane.Kubeconfig(controlplane.Admin), "--cache-dir", f.path("kubectl"), "create", "--validate=false", "-f", "-")
	cmd.Stdin = strings.NewReader(strings.NewReplacer("$SERVER", f.plane.Config.Host, "$CA", strconv.Quote(string(f.plane.CA.PEM)), "$VERSION", version).Replace(clusterObjects))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("creating kubeadm's objects: %w\n%s", err, out)
	}
	return nil
}

// Requests counts the requests made with Kubeconfig since Start, by verb and resource, from the API server's audit log.
func (f *Fleet) Requests() (map[string]int, error) {
	log, err := os.ReadFile(f.path("audit.log"))
	counts := map[string]int{}
	for line := range bytes.Lines(log) {
		var event struct {
			Verb      string
			ObjectRef struct{ Resource string }
		}
		if json.Unmarshal(line, &event) == nil { // the last line may be half written
			counts[event.Verb+" "+cmp.Or(event.ObjectRef.Resource, "other")]++
		}
	}
	return counts, err
}

// LargestObject returns the name and the size, as JSON, of the largest object of the kinds that a run can grow.
func (f *Fleet) LargestObject(ctx context.Context) (name string, size int, err error) {
	for _, path := range []string{
		"/api/v1/secrets", "/api/v1/configmaps", "/apis/apps/v1/daemonsets", "/apis/apps/v1/controllerrevisions",
		"/apis/coordination.k8s.io/v1/leases", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
	} {
		text, err := f.client.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
		var list struct{ Items []json.RawMessage }
		if err := cmp.Or(err, json.Unmarshal(text, &list)); err != nil {
			return "", 0, err
		}
		for _, item := range list.Items {
			if object := (metav1.PartialObjectMetadata{}); len(item) > size && json.Unmarshal(item, &object) == nil {
				name, size = filepath.Base(path)+"/"+object.Name, len(item)
			}
		}
	}
	return name, size, nil
}
