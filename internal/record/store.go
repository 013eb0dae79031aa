package record

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const name, recordKey = "kpmigrate", "record.json"

// Ref names the record.
func Ref() kube.Ref { return kube.ConfigMaps.In(kube.System, name) }

// Load reads the record. A cluster that has none gives an empty one.
func Load(ctx context.Context, api kube.Reader) (Record, error) {
	stored, err := kube.Get[corev1.ConfigMap](ctx, api, Ref())
	if err != nil || stored == nil {
		return Record{Version: formatVersion}, err
	}
	var r Record
	err = Decode([]byte(stored.Data[recordKey]), formatVersion, &r)
	if err != nil {
		err = fmt.Errorf("the record in %s %w", Ref(), err)
	}
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w. Restore it from a backup, or delete it with `kubectl -n kube-system delete configmap %s`: "+
			"the proxies and any removal stay as they are, and the history is lost", err, name)
	}
	return r, err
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
	return fmt.Errorf("%w (%w)", ErrDamaged, cause)
}

// Save stores the record. The caller holds the lock.
func Save(ctx context.Context, api kube.Client, r Record) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	object := kube.Encode(corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{recordKey: string(text)}})
	_, err = api.Update(ctx, Ref(), object)
	if apierrors.IsNotFound(err) {
		_, err = api.Create(ctx, Ref(), object)
		if apierrors.IsAlreadyExists(err) {
			return nil // the reply to our first try was lost
		}
	}
	return err
}

// LoadJournal reads what a run stored.
func LoadJournal(ctx context.Context, api kube.Reader, run Run) (*Journal, error) {
	journal := NewJournal(Wanted{})
	err := loadChunks(ctx, api, run.Chunks, journal)
	if err == nil {
		err = journal.checkObjects()
	}
	if err != nil {
		return nil, fmt.Errorf("the start state of run %s %w", run.ID, err)
	}
	return journal, nil
}

// SaveJournal returns the chunks to list in the run.
func SaveJournal(ctx context.Context, api kube.Client, runID string, journal *Journal) ([]string, error) {
	return saveChunks(ctx, api, runID, journalType, journal)
}
