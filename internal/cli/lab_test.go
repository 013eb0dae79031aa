package cli_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/cli"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

var update = flag.Bool("update", false, "rewrite the golden scripts, the reference and the manual's sample output")

// labVariable holds the loopback address of the test's in-memory world.
const labVariable = "KPMIGRATE_TEST_LAB"

// TestMain puts kpmigrate on PATH: a process of its own, with real streams and signals, whose cluster is a lab.
func TestMain(m *testing.M) {
	program := func() {
		lab := labClient(os.Getenv(labVariable))
		os.Exit(cli.Process(cli.System{
			Args: os.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv,
			API:      &rest.Config{Host: sim.Server, Transport: lab},
			OpenHost: func(target remote.Target) remote.Connection { return labHost{lab, target.Name} },
			OpenPod:  func(pod string) remote.Connection { return labHost{lab, pod} },
		}))
	}
	testscript.Main(m, map[string]func(){"kpmigrate": program, "kubectl-kpmigrate": program})
}

// labClient sends every request to the lab, whatever its URL.
type labClient string

func (address labClient) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Host, request.URL.Host, request.URL.Scheme = request.URL.Host, string(address), "http"
	return http.DefaultTransport.RoundTrip(request)
}

type labHost struct {
	lab  labClient
	name string
}

func (labHost) Close() error { return nil }

func (h labHost) Run(ctx context.Context, script string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://lab/hosts/"+h.name, strings.NewReader(script))
	if err != nil {
		return nil, err
	}
	response, err := h.lab.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if status, _ := strconv.Atoi(response.Header.Get("Exit-Status")); status != 0 {
		return nil, &remote.ExitError{Status: status, Stderr: string(body)}
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(string(body))
	}
	return body, err
}

// lab is an in-memory world, and the directory of an operator who has its inventory in hosts.yaml.
type lab struct {
	dir    string
	server *httptest.Server

	mutex  sync.Mutex
	world  *sim.World
	before func(host, script string) error // may hold up or fail a script
}

func startLab(dir string) (*lab, error) {
	l := &lab{dir: dir}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /hosts/{name}", l.serveHost)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		world, _ := l.now()
		proxy := httputil.ReverseProxy{Transport: world.Client(nil), Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = r.In.Host }}
		proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
		proxy.ServeHTTP(w, r)
	})
	l.server = httptest.NewServer(mux)
	return l, l.arrange("kubeadm")
}

func newLab(t *testing.T, events ...string) *lab {
	t.Helper()
	l, err := startLab(t.TempDir())
	t.Cleanup(l.server.Close)
	for _, event := range events {
		err = errors.Join(err, l.arrange(strings.Fields(event)...))
	}
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func (l *lab) now() (*sim.World, func(host, script string) error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.world, l.before
}

func (l *lab) intercept(before func(host, script string) error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.before = before
}

func (l *lab) serveHost(w http.ResponseWriter, r *http.Request) {
	world, before := l.now()
	script, err := io.ReadAll(r.Body)
	if err == nil && before != nil {
		err = before(r.PathValue("name"), string(script))
	}
	var output []byte
	if err == nil {
		runner := world.Client(nil).Host(r.PathValue("name"))
		if strings.HasPrefix(r.PathValue("name"), "kpmigrate-shell-") {
			runner = world.Client(nil).OpenPod(r.PathValue("name"))
		}
		output, err = runner.Run(r.Context(), string(script))
	}
	if exit, exited := errors.AsType[*remote.ExitError](err); exited {
		w.Header().Set("Exit-Status", strconv.Itoa(exit.Status))
		output = []byte(exit.Stderr)
	} else if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		output = []byte(err.Error())
	}
	_, _ = w.Write(output) // the client may have been killed
}

func (l *lab) env() []string {
	return []string{labVariable + "=" + l.server.Listener.Addr().String(), "USER=ops", "HOSTNAME=laptop", "HOME=" + l.dir, "PATH=" + os.Getenv("PATH")}
}

// shell runs a command line in the operator's directory.
func (l *lab) shell(line string) *exec.Cmd {
	command := exec.Command("sh", "-c", line)
	command.Dir, command.Env = l.dir, l.env()
	return command
}

// arrange makes something happen to the world. Scripts say `lab EVENT`, and the manual `<!-- lab EVENT -->`.
func (l *lab) arrange(words ...string) error {
	world, _ := l.now()
	argument := strings.Join(words[1:], " ")
	switch words[0] {
	case "kubeadm", "kops": // a new cluster, by default with two workers; or with so many, or in that mode
		options := sim.Options{Workers: 2, Installer: map[string]sim.Installer{"kops": sim.Kops}[words[0]]}
		if workers, err := strconv.Atoi(argument); err == nil {
			options.Workers = workers
		} else {
			options.Mode = argument
		}
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.world = sim.New(options)
		return os.WriteFile(filepath.Join(l.dir, "hosts.yaml"), []byte(l.world.Inventory()), 0o600)
	case "twin": // another cluster that looks the same
		root := kube.ConfigMaps.In(kube.System, "kube-root-ca.crt")
		object := world.Object(root).Declared().With("v1", "apiVersion").With("ConfigMap", "kind")
		world.Delete(root)
		world.Apply(string(object))
	case "calico":
		world.InstallCalico()
	case "calico-off":
		world.Patch(sim.FelixConfigurations.In("", "default"), "spec: {bpfEnabled: false}")
	case "cilium":
		world.InstallCilium()
	case "shop": // Services with more kinds of way in than the cluster's own
		world.Apply(shopServices)
		world.Patch(kube.Services.In("shop", "cart"), "{status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}}")
	case "kops-off":
		world.SetBootWriter(false)
	case "upgrade":
		world.Upgrade(argument)
	case "kubespray-upgrade":
		world.KubesprayUpgrade(argument)
	case "crash-static":
		world.BreakProxies(argument, machine.Crash, func(p machine.Process) bool { return p.Form == machine.Static })
	case "repair":
		world.BreakProxies(argument, machine.Healthy, nil)
		world.SetUnreachable(argument, false)
	case "unreachable":
		world.SetUnreachable(argument, true)
	case "join":
		world.Join(sim.Newcomer{Name: words[1], Windows: strings.HasSuffix(argument, " windows")})
	case "remove": // one of the operator's files
		return os.RemoveAll(filepath.Join(l.dir, argument))
	case "label": // NODE KEY VALUE
		world.Patch(kube.Node(words[1]), fmt.Sprintf("{metadata: {labels: {%s: %s}}}", words[2], words[3]))
	case "lock":
		world.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kpmigrate, namespace: %s},
  spec: {holderIdentity: %q, acquireTime: "2001-02-03T04:05:06.000000Z", renewTime: "2001-02-03T04:05:06.000000Z"}}`, kube.System, argument))
	case "runs": // checks what really runs, such as cp1=static w1=daemonset w2=
		if running := l.running(); running != argument {
			return fmt.Errorf("the hosts run %s", running)
		}
	default:
		return fmt.Errorf("the lab knows no event %q", words[0])
	}
	return nil
}

func (l *lab) running() string {
	world, _ := l.now()
	var hosts []string
	for _, host := range world.Hosts() {
		var forms []string
		for _, process := range world.Processes(host) {
			forms = append(forms, string(process.Form))
		}
		hosts = append(hosts, host+"="+strings.Join(forms, "+"))
	}
	return strings.Join(hosts, " ")
}

var runID = regexp.MustCompile(`\b\d{8}-\d{6}-[a-z2-7]{4}\b`)

// steady replaces what differs from one run of a test to the next with a sample of the same shape.
func steady(output string) string {
	var ids []string
	output = runID.ReplaceAllStringFunc(output, func(id string) string {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
		return "20260314-031500-" + []string{"k3xq", "m7ad", "r2vb"}[slices.Index(ids, id)%3]
	})
	for _, rule := range [][2]string{
		{`\b20[2-9]\d-\d\d-\d\d\b`, "2026-03-14"},
		{`(expires on|[eE]xpires": ")( ?)2026`, "${1}${2}2027"},
		{`\b\d\d:\d\d:\d\d `, "03:15:00 "},
		{`(-14 )\d\d:\d\d\b`, "${1}03:15"},
		{`(-14T)\d\d:\d\d:\d\d`, "${1}03:15:00"},
		{`(-[a-z2-7]{4}-)[0-9a-f]{10}\b`, "${1}7dc7bd1eaa"},
		{`(/kpmigrate-run-)\w+`, "${1}0003e"},
		{` \(\d+\.\ds\)`, ""},
		{`(?m)^.* waiting .*\n`, ""},
	} {
		output = regexp.MustCompile(rule[0]).ReplaceAllString(output, rule[1])
	}
	return output
}

func (l *lab) firstRun() string {
	history, _ := l.shell("kpmigrate history").Output() // without a run, the command that needs one fails
	return runID.FindString(string(history))
}

func absolute(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	if err != nil {
		t.Error(err)
	}
	return path
}

func (l *lab) write(name, content string) error {
	path := filepath.Join(l.dir, name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700))
}

const shopServices = `{apiVersion: v1, kind: Service, metadata: {name: cart, namespace: shop},
  spec: {type: LoadBalancer, clusterIP: 10.96.0.7, ports: [{port: 80, nodePort: 30007}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: cart, namespace: shop, labels: {kubernetes.io/service-name: cart}},
  addressType: IPv4, endpoints: [{addresses: [10.244.1.7]}], ports: [{port: 8080}]}`
