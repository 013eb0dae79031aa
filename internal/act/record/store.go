package record

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	name       = "kpmigrate"
	recordKey  = "record.json"
	chunkKey   = "journal.json.gz"
	chunkLabel = "kpmigrate.io/run"
	// chunkSize is a quarter of the API's limit for a Secret.
	chunkSize = 256 << 10
	// maxJournal is far above the 20 MB of 5,000 nodes.
	maxJournal = 512 << 20
)

const wayOut = "Nothing was changed. As a last resort, `kubectl -n kube-system delete configmap " + name + "` lets runs go on without history or rollback"

func ref() kube.Ref { return kube.ConfigMaps.In(kube.System, name) }

// Load reads the record. A cluster that has none gives an empty one.
func Load(ctx context.Context, api kube.Reader) (Record, error) {
	stored, err := kube.Get[corev1.ConfigMap](ctx, api, ref())
	if err != nil || stored == nil {
		return Record{Version: formatVersion}, err
	}
	var r Record
	if err := Decode([]byte(stored.Data[recordKey]), formatVersion, &r); err != nil {
		return r, fmt.Errorf("the record in %s %w. %s", ref(), err, wayOut)
	}
	return r, nil
}

// Decode reads a stored JSON document that has a version field. The error continues a sentence that names it.
func Decode[T any](data []byte, newest int, into *T) error {
	var header struct{ Version int }
	err := json.Unmarshal(data, &header)
	switch {
	case header.Version > newest:
		return fmt.Errorf("has format version %d, and this kpmigrate reads up to %d: use a newer kpmigrate", header.Version, newest)
	case err == nil && header.Version < 1:
		err = errors.New("it has no format version")
	case err == nil:
		err = json.Unmarshal(data, into)
	}
	return damaged(err)
}

func damaged(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("is damaged (%w)", cause)
}

// Save stores the record. The caller holds the lock.
func Save(ctx context.Context, api kube.Client, r Record) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	object := kube.Encode(corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{recordKey: string(text)}})
	if _, err = api.Update(ctx, ref(), object); apierrors.IsNotFound(err) {
		if _, err = api.Create(ctx, ref(), object); apierrors.IsAlreadyExists(err) {
			return nil // the reply to our first try was lost
		}
	}
	return err
}

// LoadJournal reads what a run stored.
func LoadJournal(ctx context.Context, api kube.Reader, run Run) (*Journal, error) {
	var packed []byte
	for _, chunk := range run.Chunks {
		secret, err := kube.Get[corev1.Secret](ctx, api, kube.Secrets.In(kube.System, chunk))
		if err != nil {
			return nil, err
		}
		if secret == nil {
			return nil, fmt.Errorf("the start state of run %s is lost with secret %s. %s", run.ID, chunk, wayOut)
		}
		packed = append(packed, secret.Data[chunkKey]...)
	}
	journal := NewJournal(Wanted{})
	text, err := unpack(packed)
	if err = damaged(err); err == nil {
		err = Decode(text, formatVersion, journal)
	}
	if err != nil {
		return nil, fmt.Errorf("the start state of run %s %w. %s", run.ID, err, wayOut)
	}
	return journal, nil
}

func unpack(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, maxJournal))
}

// SaveJournal stores a journal under new names, so that the one in use stays whole until the record points here.
func SaveJournal(ctx context.Context, api kube.Client, runID string, journal *Journal) (chunks []string, err error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(writer).Encode(journal), writer.Close()); err != nil {
		return nil, err
	}
	for data := range slices.Chunk(packed.Bytes(), chunkSize) {
		chunk := fmt.Sprintf("%s-run-%s-%.5x", name, runID, sha256.Sum256(data))
		_, err := api.Create(ctx, kube.Secrets.In(kube.System, chunk), kube.Encode(corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: chunk, Labels: map[string]string{chunkLabel: runID}},
			Type:       "kpmigrate.io/journal",
			Data:       map[string][]byte{chunkKey: data},
		}))
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
		chunks = append(chunks, chunk)
	}
	return chunks, nil
}

// Sweep deletes the journals that the stored record r does not list.
func Sweep(ctx context.Context, api kube.Client, r Record) error {
	secrets, err := kube.List[metav1.PartialObjectMetadata](ctx, api.Reader, kube.Query{Kind: kube.Secrets, Namespace: kube.System, Labels: chunkLabel})
	for _, secret := range secrets {
		if !slices.ContainsFunc(r.Runs, func(run Run) bool { return slices.Contains(run.Chunks, secret.Name) }) {
			err = errors.Join(err, api.Delete(ctx, kube.Secrets.In(kube.System, secret.Name), metav1.DeleteOptions{}))
		}
	}
	return err
}
