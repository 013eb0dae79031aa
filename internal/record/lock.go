package record

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	leaseDuration = 15 * time.Second
	renewEvery    = 3 * time.Second
	// trustFor leaves a write that starts under the lock time to land before anyone else can take it.
	trustFor = 8 * time.Second
	// longDead is an age that no difference between two operators' clocks explains.
	longDead = 10 * time.Minute
)

// ErrLockLost stops a run whose lock was broken or taken over.
var ErrLockLost = errors.New("this run has lost the lock")

// LeaseRef names the lock.
func LeaseRef() kube.Ref { return kube.Leases.In(kube.System, name) }

// Lease is the lock as it was read. The object outlasts every run, because its count of holders fences old runs.
type Lease struct{ object *coordinationv1.Lease }

// ReadLease looks at the lock.
func ReadLease(ctx context.Context, api kube.Reader) (Lease, error) {
	object, err := kube.Get[coordinationv1.Lease](ctx, api, LeaseRef())
	return Lease{object}, err
}

// Exists is false until the first run.
func (l Lease) Exists() bool { return l.object != nil }

// Holder is empty when the lock is free.
func (l Lease) Holder() string {
	if l.object == nil {
		return ""
	}
	return ptr.Deref(l.object.Spec.HolderIdentity, "")
}

func (l Lease) renewed() time.Time {
	return ptr.Deref(l.object.Spec.RenewTime, metav1.MicroTime{}).Time
}

func (l Lease) String() string {
	if l.Holder() == "" {
		return "nobody holds the lock"
	}
	return fmt.Sprintf("%s has held the lock since %s, last renewed %s ago", l.Holder(),
		ptr.Deref(l.object.Spec.AcquireTime, metav1.MicroTime{}).UTC().Format(time.RFC3339), time.Since(l.renewed()).Round(time.Second))
}

// AwaitFree returns once the lock is free or its holder is dead, which is judged by watching, not by comparing
// clocks. It fails as soon as the holder shows a sign of life, and writes nothing.
func AwaitFree(ctx context.Context, api kube.Reader, waiting func(Lease)) (Lease, error) {
	first, err := ReadLease(ctx, api)
	if err != nil || first.object == nil || time.Since(first.renewed()) > longDead {
		return first, err
	}
	if first.Holder() == "" {
		// The lock was broken, not released: its holder may go on trusting it for a moment.
		select {
		case <-ctx.Done():
		case <-time.After(min(trustFor, trustFor-time.Since(first.renewed()))):
		}
		return first, ctx.Err()
	}
	waiting(first)
	latest := first
	err = wait.Until(ctx, leaseDuration, time.Second, func(ctx context.Context) (err error) {
		latest, err = ReadLease(ctx, api)
		switch {
		case err != nil || latest.Holder() == "":
			return err
		case latest.object.ResourceVersion != first.object.ResourceVersion:
			return fmt.Errorf("another run is in progress: %s. Wait for it, or stop it with `kpmigrate unlock`", latest)
		}
		return wait.Pendingf("not renewed")
	})
	if errors.Is(err, wait.ErrTimeout) && !errors.Is(err, kube.ErrUnavailable) {
		err = nil
	}
	return latest, err
}

// LiveHolder returns the lock and true if its holder renews it while we watch, for a few seconds at most. A killed run
// holds the lock too, and no two operators' clocks can be trusted to tell the difference.
func LiveHolder(ctx context.Context, api kube.Reader) (Lease, bool) {
	first, err := ReadLease(ctx, api)
	if err != nil || first.Holder() == "" || time.Since(first.renewed()) > longDead {
		return first, false
	}
	latest := first
	err = wait.Until(ctx, 2*renewEvery, time.Second/2, func(ctx context.Context) (err error) {
		latest, err = ReadLease(ctx, api)
		if err == nil && latest.Holder() != "" && latest.object.ResourceVersion == first.object.ResourceVersion {
			return wait.Pendingf("not renewed")
		}
		return err
	})
	return latest, err == nil && latest.Holder() != ""
}

// Break frees the lock if the same run still holds it. That run notices within seconds, and the next one waits for that.
func (l Lease) Break(ctx context.Context, api kube.Client) error { return l.free(ctx, api, false) }

func (l Lease) free(ctx context.Context, api kube.Client, byHolder bool) error {
	return wait.Retry(ctx, leaseDuration, func(ctx context.Context) error {
		current, err := ReadLease(ctx, api.Reader)
		if err != nil || current.Holder() != l.Holder() {
			return err
		}
		current.object.Spec.HolderIdentity = nil
		if byHolder {
			current.object.Spec.RenewTime = nil
		}
		_, err = api.Update(ctx, LeaseRef(), kube.Encode(current.object))
		if apierrors.IsConflict(err) {
			return wait.Pending(err)
		}
		return err
	})
}

// Lock is the lock while we hold it.
type Lock struct {
	Fence hostscript.Fence

	api     kube.Client
	held    Lease
	stop    context.CancelFunc
	stopped chan struct{}

	renewing singleflight.Group

	mutex   sync.Mutex
	renewed time.Time
	lost    error
}

// Acquire takes the lock unless it has changed since it was read: a plan made in between is then still current.
func (l Lease) Acquire(ctx context.Context, api kube.Client, who string) (*Lock, error) {
	start := time.Now()
	object := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	write := api.Create
	if l.object != nil {
		object = l.object.DeepCopy()
		write = api.Update
	}
	holder := fmt.Sprintf("%s (%.6s)", who, rand.Text())
	object.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &holder,
		LeaseDurationSeconds: new(int32(leaseDuration.Seconds())),
		AcquireTime:          &metav1.MicroTime{Time: start},
		RenewTime:            &metav1.MicroTime{Time: start},
		LeaseTransitions:     new(ptr.Deref(object.Spec.LeaseTransitions, 0) + 1),
	}
	if _, err := write(ctx, LeaseRef(), kube.Encode(object)); err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	// Reading back also covers a write whose reply was lost.
	held, err := ReadLease(ctx, api.Reader)
	if err != nil {
		return nil, err
	}
	if held.Holder() != holder {
		return nil, fmt.Errorf("another run started while this one was planning (%s). Nothing was changed; try again when it has ended", held)
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	lock := &Lock{
		Fence: hostscript.Fence{Lock: string(held.object.UID), Epoch: int(*held.object.Spec.LeaseTransitions)},
		api:   api, held: held, stop: stop, stopped: make(chan struct{}), renewed: start,
	}
	go lock.keepAlive(ctx)
	return lock, nil
}

func (l *Lock) keepAlive(ctx context.Context) {
	defer close(l.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(renewEvery):
			_ = l.renew(ctx) // Held reports what matters
		}
	}
}

// renew shares one attempt among its callers. After a stall every node in flight asks at once, and their updates
// would conflict with each other until all gave up.
func (l *Lock) renew(ctx context.Context) error {
	select {
	case result := <-l.renewing.DoChan("", func() (any, error) { return nil, l.renewOnce(context.WithoutCancel(ctx)) }):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Lock) renewOnce(ctx context.Context) error {
	return wait.Retry(ctx, leaseDuration, func(ctx context.Context) error {
		start := time.Now()
		current, err := ReadLease(ctx, l.api.Reader)
		if err != nil {
			return err
		}
		if current.Holder() == l.held.Holder() {
			current.object.Spec.RenewTime = &metav1.MicroTime{Time: start}
			_, err = l.api.Update(ctx, LeaseRef(), kube.Encode(current.object))
			if apierrors.IsConflict(err) {
				return wait.Pending(err)
			} else if err != nil {
				return err
			}
		}
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.renewed = start
		if current.Holder() != l.held.Holder() {
			l.lost = fmt.Errorf("%w: %s", ErrLockLost, current)
		}
		return l.lost
	})
}

// Held returns nil while it is safe to write. After a silence, such as a restart of the API server or a laptop's
// sleep, it waits until a renewal proves that nobody took over.
func (l *Lock) Held(ctx context.Context) error {
	l.mutex.Lock()
	lost, renewed := l.lost, l.renewed
	l.mutex.Unlock()
	// The monotonic clock stands still during sleep, so ask the wall clock as well.
	if lost != nil || max(time.Since(renewed), time.Since(renewed.Round(0))) < trustFor {
		return lost
	}
	return l.renew(ctx)
}

// Confirm is Held without trust in the last renewal: it asks the API.
func (l *Lock) Confirm(ctx context.Context) error { return l.renew(ctx) }

// Release frees the lock, even when the run was cancelled. A lock that cannot be freed expires.
func (l *Lock) Release(ctx context.Context) error {
	l.stop()
	<-l.stopped
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), trustFor)
	defer cancel()
	return l.held.free(ctx, l.api, true)
}

// Delete ends the lock for good. Its successor has another UID, under which nodes count holders anew.
func (l *Lock) Delete(ctx context.Context) error {
	l.stop()
	<-l.stopped
	return l.api.Guarded(l.Held).Delete(ctx, LeaseRef(), metav1.DeleteOptions{})
}
