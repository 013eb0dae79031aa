package pods

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Nothing in the pod's image is run: the host's programs and libraries are mounted over it. So nearly any image serves,
// even one with no shell. The exception has /lib and /lib64 as one directory, as Wolfi and Azure Linux do, where one of
// our mounts hides the other.

const (
	// lastResort is the only image that may need a download.
	lastResort = "registry.k8s.io/pause:3.10"
	// maxLocalImages leaves time for the last resort.
	maxLocalImages = 4
	lib64          = "/lib64"
)

var (
	// Any tenant can leave an image on a node, so one that no system pod runs must be Kubernetes' own.
	officialImage = regexp.MustCompile(`^registry\.k8s\.io/(kube-proxy|pause)(-\w+)?:`)
	debianFamily  = regexp.MustCompile(`Debian|Ubuntu`)
)

type image struct {
	name        string
	pullSecrets []corev1.LocalObjectReference
}

// candidateImages puts those of the node's running system pods first, since they cannot have been collected.
func candidateImages(node *corev1.Node, system []*corev1.Pod) []image {
	var running, official []image
	for _, pod := range system {
		if pod.Status.Phase != corev1.PodRunning || pod.Labels[Label] != "" {
			continue
		}
		found := image{pod.Spec.Containers[0].Image, pod.Spec.ImagePullSecrets}
		if pod.Spec.Containers[0].Name == "kube-proxy" {
			running = slices.Insert(running, 0, found)
		} else {
			running = append(running, found)
		}
	}
	for _, present := range node.Status.Images {
		i := slices.IndexFunc(present.Names, officialImage.MatchString)
		if i >= 0 {
			official = append(official, image{name: present.Names[i]})
		}
	}
	var distinct []image
	for _, candidate := range slices.Concat(running[:min(len(running), maxLocalImages)], official, []image{{name: lastResort}}) {
		if !slices.ContainsFunc(distinct, func(other image) bool { return other.name == candidate.name }) {
			distinct = append(distinct, candidate)
		}
	}
	return distinct
}

// lessons is what failed pods have shown, so that a thousand nodes do not each find it out. It is safe for concurrent use.
type lessons struct {
	failedImages sync.Map
	withoutLib64 sync.Map // by systemOf
}

func systemOf(node *corev1.Node) string {
	return node.Status.NodeInfo.OSImage + " on " + node.Status.NodeInfo.Architecture
}

func (l *lessons) noteFailure(image string) { l.failedImages.Store(image, true) }

func (l *lessons) noteNoLib64(node *corev1.Node) { l.withoutLib64.Store(systemOf(node), true) }

// likeliestFirst moves the images that have failed to the end. They stay, since the other host may have been at fault.
func (l *lessons) likeliestFirst(images []image) []image {
	var untried, failed []image
	for _, candidate := range images {
		if _, hasFailed := l.failedImages.Load(candidate.name); hasFailed {
			failed = append(failed, candidate)
		} else {
			untried = append(untried, candidate)
		}
	}
	return append(untried, failed...)
}

// hostDirectories lists what the pod mounts. /usr comes first, since the image's /lib may be a link into it.
func (l *lessons) hostDirectories(node *corev1.Node) []string {
	directories := []string{"/usr", "/bin", "/lib"}
	info := node.Status.NodeInfo
	_, seenToLack := l.withoutLib64.Load(systemOf(node))
	knownToLack := info.Architecture != "amd64" && debianFamily.MatchString(info.OSImage)
	if seenToLack || knownToLack {
		return directories
	}
	return append(directories, lib64)
}

func volumeName(directory string) string { return "host-" + strings.TrimPrefix(directory, "/") }

// mountPath keeps the host's /bin apart, since the image's may be a link to /usr/bin, which the host's /usr supplies.
func mountPath(directory string) string {
	if directory == "/bin" {
		return "/host-bin"
	}
	return directory
}
