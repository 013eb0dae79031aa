package record

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// RunLabel marks the Secrets and Events of a run. Its value is the run's ID.
	RunLabel = "kpmigrate.io/run"
	chunkKey = "journal.json.gz"
	// gzipHeader starts the first chunk of every document (RFC 1952).
	gzipHeader = "\x1f\x8b\x08"
	// chunkSize is a quarter of the API's limit for a Secret.
	chunkSize = 256 << 10
	// maxUnpacked is far above the 20 MB of a journal of 5,000 nodes.
	maxUnpacked = 512 << 20

	journalType, evidenceType corev1.SecretType = "kpmigrate.io/journal", "kpmigrate.io/evidence"
)

// ErrLost is wrapped when a stored document is not there any more.
var ErrLost = errors.New("is lost")

// ErrDamaged is wrapped when it is there, and cannot be read.
var ErrDamaged = errors.New("is damaged")

// Chunks selects every journal and all evidence.
func Chunks() kube.Query {
	return kube.Query{Kind: kube.Secrets, Namespace: kube.System, Labels: RunLabel}
}

// loadChunks returns an error that continues a sentence which names the document.
func loadChunks[T any](ctx context.Context, api kube.Reader, chunks []string, into *T) error {
	var packed []byte
	for _, chunk := range chunks {
		secret, err := kube.Get[corev1.Secret](ctx, api, kube.Secrets.In(kube.System, chunk))
		if err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		}
		if secret == nil {
			return fmt.Errorf("%w with secret %s", ErrLost, chunk)
		}
		packed = append(packed, secret.Data[chunkKey]...)
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return damaged(err)
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxUnpacked))
	if err != nil {
		return damaged(err)
	}
	return Decode(text, formatVersion, into)
}

// saveChunks stores a document under new names, so that the one in use stays whole until the record points here.
func saveChunks[T any](ctx context.Context, api kube.Client, runID string, kind corev1.SecretType, document T) (chunks []string, err error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(writer).Encode(document), writer.Close()); err != nil {
		return nil, err
	}
	for data := range slices.Chunk(packed.Bytes(), chunkSize) {
		chunk := fmt.Sprintf("%s-run-%s-%.5x", name, runID, sha256.Sum256(data))
		_, err := api.Create(ctx, kube.Secrets.In(kube.System, chunk), kube.Encode(corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: chunk, Labels: map[string]string{RunLabel: runID}},
			Type:       kind,
			Data:       map[string][]byte{chunkKey: data},
		}))
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
		chunks = append(chunks, chunk)
	}
	return chunks, nil
}

// Sweep deletes the chunks that the stored record does not list, but only those of runs which it had before it was
// pruned. The journal of a run that it never knew is all that is left of a lost record.
func Sweep(ctx context.Context, api kube.Client, stored, unpruned Record) error {
	listed := map[string]bool{}
	for _, run := range stored.Runs {
		chunks := slices.Clone(run.Chunks)
		for _, attempt := range run.Attempts {
			chunks = append(chunks, attempt.Chunks...)
		}
		for _, chunk := range chunks {
			listed[chunk] = true
		}
	}
	own := stored.Runs[len(stored.Runs)-1]
	secrets, err := kube.List[metav1.PartialObjectMetadata](ctx, api.Reader, Chunks())
	for _, secret := range secrets {
		id := secret.Labels[RunLabel]
		superseded := id == own.ID || id == own.Undoes
		pruned := stored.Find(id) == nil && unpruned.Find(id) != nil
		if !listed[secret.Name] && (superseded || pruned) {
			err = errors.Join(err, api.Delete(ctx, kube.Secrets.In(kube.System, secret.Name), metav1.DeleteOptions{}))
		}
	}
	return err
}

// Orphans returns the runs whose journal is in the cluster, and which the record does not know, oldest first.
func Orphans(ctx context.Context, api kube.Reader, r Record) ([]Run, error) {
	query := Chunks()
	query.Fields = "type=" + string(journalType)
	secrets, err := kube.List[corev1.Secret](ctx, api, query)
	written := func(secret *corev1.Secret) int {
		version, _ := strconv.Atoi(secret.ResourceVersion) // chunks in the wrong order only read as damaged
		return version
	}
	slices.SortFunc(secrets, func(a, b *corev1.Secret) int { return cmp.Compare(written(a), written(b)) })
	var found Record
	for _, secret := range secrets {
		id := secret.Labels[RunLabel]
		if r.Find(id) != nil {
			continue
		}
		if found.Find(id) == nil {
			found.Runs = append(found.Runs, Run{
				ID:      id,
				By:      "unknown",
				Started: secret.CreationTimestamp.UTC(),
				Summary: "only its start state was found",
				Outcome: Found,
			})
		}
		run := found.Find(id)
		if bytes.HasPrefix(secret.Data[chunkKey], []byte(gzipHeader)) { // a later attempt's journal begins
			run.Chunks = nil
		}
		run.Chunks = append(run.Chunks, secret.Name)
	}
	return found.Runs, err
}
