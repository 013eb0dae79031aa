package layout

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Check says whether an object from the API or from a journal can be planned with. The API server does not validate the
// JSON in our annotations, and nobody validates a journal.
func Check(ref kube.Ref, object kube.Object) error {
	var err error
	switch ref.Kind {
	case kube.DaemonSets:
		err = checkDaemonSet(object)
	case kube.ConfigMaps:
		_, err = kube.As[corev1.ConfigMap](object)
	case kube.Secrets:
		_, err = kube.As[corev1.Secret](object)
	default:
		_, err = kube.As[metav1.PartialObjectMetadata](object)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	return nil
}

func checkDaemonSet(object kube.Object) error {
	ds, err := kube.As[appsv1.DaemonSet](object)
	if err != nil {
		return err
	}
	return CheckAnnotations(ds)
}

// CheckAnnotations is Check for a DaemonSet that has been decoded already.
func CheckAnnotations(ds *appsv1.DaemonSet) error {
	return errors.Join(
		checkAnnotation[appsv1.DaemonSetUpdateStrategy](ds, pausedAnnotation),
		checkAnnotation[[]Selector](ds, excludesAnnotation),
	)
}

func checkAnnotation[T any](ds *appsv1.DaemonSet, name string) error {
	if _, err := kube.As[T](kube.Object(ds.Annotations[name])); err != nil {
		return fmt.Errorf("its annotation %s was edited, and is %w; restore or remove it", name, err)
	}
	return nil
}
