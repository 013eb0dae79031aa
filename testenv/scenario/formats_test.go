package scenario

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

var newFormat = flag.String("new-format", "", "write what a run stores to this directory of testdata; never rewrite a released one")

func recordRef() kube.Ref { return kube.ConfigMaps.In(kube.System, "kpmigrate") }

// stored is what a run leaves in the cluster and on one host.
type stored struct {
	record, journal []byte
	files           []hostscript.File
}

func (l *lab) chunk() kube.Ref {
	return kube.Secrets.In(kube.System, decode[report.History](l, "history").Runs[0].Chunks[0])
}

func (l *lab) store(record, journal []byte, chunk kube.Ref) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(journal)
	require.NoError(l.t, writer.Close())
	l.Apply(string(kube.Object(`{"apiVersion":"v1","kind":"Secret","metadata":{"namespace":"kube-system"}}`).
		With(chunk.Name, "metadata", "name").With(packed.Bytes(), "data", "journal.json.gz")))
	l.Patch(recordRef(), string(kube.Object(nil).With(string(record), "data", "record.json")))
}

// storedBy runs the migration that the fixtures are from. It leaves a record, a journal, a backup and a static proxy.
func storedBy(l *lab) (s stored) {
	l.settings = []string{"cp1 kube_proxy_state: daemonset", "w1 kube_proxy_version: v1.33.1"}
	l.must("run")
	s.record = []byte(kube.MustAs[corev1.ConfigMap](l.Object(recordRef())).Data["record.json"])
	reader, err := gzip.NewReader(bytes.NewReader(kube.MustAs[corev1.Secret](l.Object(l.chunk())).Data["journal.json.gz"]))
	require.NoError(l.t, err)
	s.journal, _ = io.ReadAll(reader)
	l.On("w1", func(m *machine.Machine) {
		s.files = append(append(m.Files(hostscript.Home+"/proxy"), m.Files(hostscript.Home+"/backup")...), m.Files(m.ManifestDir)...)
	})
	return s
}

func TestWhatEarlierReleasesStoredStillOpens(t *testing.T) {
	releases, _ := filepath.Glob("testdata/v*")
	require.NotEmpty(t, append(releases, strings.Fields(*newFormat)...))
	within(t, sim.Options{Installer: sim.Kops, Workers: 1}, func(l *lab) {
		start := l.settled()
		if current := storedBy(l); *newFormat != "" {
			files, _ := json.MarshalIndent(current.files, "", " ")
			require.NoError(l.t, os.MkdirAll(*newFormat, 0o755))
			for name, data := range map[string][]byte{"record.json": current.record, "journal.json": current.journal, "host-files.json": files} {
				require.NoError(l.t, os.WriteFile(filepath.Join(*newFormat, name), data, 0o644))
			}
		}
		for _, release := range releases {
			read := func(name string) []byte {
				data, err := os.ReadFile(filepath.Join(release, name))
				require.NoError(l.t, err)
				return data
			}
			old := l.clone()
			run := kube.MustAs[record.Record](read("record.json")).Runs[0]
			old.store(read("record.json"), read("journal.json"), kube.Secrets.In(kube.System, run.Chunks[0]))
			for ref, written := range kube.MustAs[record.Journal](read("journal.json")).Objects {
				if ref.Kind == kube.DaemonSets { // placed as that release did it
					old.Patch(ref, string(written[0].With(nil, "spec", "template", "spec", "affinity").With(nil, "spec", "template", "spec", "nodeSelector", corev1.LabelOSStable)))
				}
			}
			certificate := old.Certify("system:kube-proxy")
			old.On("w1", func(m *machine.Machine) {
				m.RemoveAll(hostscript.Home + "/proxy")
				m.RemoveAll(hostscript.Home + "/backup")
				m.RemoveAll(proxy.TokenFile)
				m.Put(hostscript.Private(proxy.CertificateFile, certificate))
				for _, file := range *kube.MustAs[[]hostscript.File](read("host-files.json")) {
					m.Put(file)
				}
			})
			time.Sleep(15 * time.Second) // the kubelet puts off a manifest that is changed in place
			assert.Contains(l.t, old.must("history "+run.ID).String(), "static iptables v1.33.4")
			assert.Contains(l.t, old.must("status").String(), "w1: needs a restart: its certificate will expire")
			moved := old.clone()
			moved.must("run")
			moved.On("w1", func(m *machine.Machine) { assert.Nil(l.t, m.File(proxy.CertificateFile).Data) })
			moved.idle("run")
			old.must("rollback")
			old.same(start)
			old.On("w1", func(m *machine.Machine) { assert.Empty(l.t, m.Files(hostscript.Home), "the backup was recognised") })
		}
	})
}

func TestDamagedOrNewerFormatsChangeNothing(t *testing.T) {
	within(t, sim.Options{Installer: sim.Kops, Workers: 1}, func(l *lab) {
		s, chunk := storedBy(l), l.chunk()
		newer := func(document []byte) []byte { return kube.Object(document).With(2, "version") }
		for _, c := range []struct {
			record, journal []byte
			says            string
		}{
			{s.record[:len(s.record)/2], s.journal, "the record in configmap kpmigrate is damaged"},
			{[]byte("{}"), s.journal, "it has no format version"},
			{newer(s.record), s.journal, "has format version 2, and this kpmigrate reads up to 1"},
			{s.record, s.journal[:len(s.journal)/2], "is damaged"},
			{s.record, newer(s.journal), "use a newer kpmigrate"},
		} {
			broken := l.clone()
			broken.store(c.record, c.journal, chunk)
			broken.refused("rollback", c.says)
		}
		lost := l.clone()
		lost.Delete(chunk)
		lost.refused("rollback", "is lost with secret")

		for _, file := range s.files {
			if filepath.Base(file.Path) == layout.SpecFile {
				file.Data = newer(file.Data)
				l.On("w1", func(m *machine.Machine) { m.Put(file) })
			}
		}
		l.refused("run --to daemonset", "spec.json", "use a newer kpmigrate")
	})
}
