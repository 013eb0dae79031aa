package kube

import (
	"context"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// SubjectReviews is what `kubectl auth whoami` asks. Every user may, from Kubernetes 1.28.
const SubjectReviews Kind = "authentication.k8s.io/v1/selfsubjectreviews"

// WhoAmI returns the name under which the API, and so its audit log, knows us. The review is not stored.
func (r Reader) WhoAmI(ctx context.Context) (string, error) {
	var review authenticationv1.SelfSubjectReview
	err := r.decode(ctx, request{method: http.MethodPost, path: SubjectReviews.In("", "").path(), body: Encode(review), once: true}, &review)
	return review.Status.UserInfo.Username, err
}
