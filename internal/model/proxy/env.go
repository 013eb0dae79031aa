package proxy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// HostIP stands for the node's own address in the addresses of Settings.
const HostIP = "$(HOST_IP)"

var variablePattern = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) as the kubelet does.
func expand(text string, values map[string]string) string {
	return variablePattern.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := values[match[2:len(match)-1]]; ok && len(value) <= maxExpansion {
			return value
		}
		return match
	})
}

// maxExpansion keeps variables that refer to each other from growing without bound.
const maxExpansion = 4096

// inlineEnv is a container's environment with the values from ConfigMaps and Secrets written out.
func (d *draft) inlineEnv(c *corev1.Container) ([]corev1.EnvVar, error) {
	var out []corev1.EnvVar
	literal := func(name string, value []byte) {
		out = append(out, corev1.EnvVar{Name: name, Value: strings.ReplaceAll(string(value), "$", "$$")})
	}
	for _, from := range c.EnvFrom {
		for _, u := range envFromUses(from) {
			data := d.sources[u.reference()]
			for _, key := range slices.Sorted(maps.Keys(data)) {
				literal(from.Prefix+key, data[key])
			}
		}
	}
	for _, env := range c.Env {
		u, key, ok := envUse(env)
		if !ok {
			out = append(out, env)
		} else if value, found := d.sources[u.reference()][key]; found {
			literal(env.Name, value)
		} else if !u.optional {
			return nil, fmt.Errorf("variable %s needs the key %q, which %s lacks", env.Name, key, u.reference())
		}
	}
	return out, nil
}

// variables gives the value of each variable. One that only the node knows stays a reference.
func variables(env []corev1.EnvVar) map[string]string {
	values := map[string]string{}
	for _, e := range env {
		switch field := fieldPath(e); {
		case field == "status.hostIP" || field == "status.podIP":
			values[e.Name] = HostIP
		case e.ValueFrom != nil:
			values[e.Name] = "$(" + e.Name + ")"
		default:
			values[e.Name] = expand(e.Value, values)
		}
	}
	return values
}

func fieldPath(e corev1.EnvVar) string {
	if e.ValueFrom == nil || e.ValueFrom.FieldRef == nil {
		return ""
	}
	return e.ValueFrom.FieldRef.FieldPath
}

// downward makes sure that a variable holds a field of the pod, and returns a reference to it.
func downward(c *corev1.Container, name, field string) string {
	variable := corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}}
	if i := slices.IndexFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == name }); i >= 0 {
		c.Env[i] = variable
	} else {
		c.Env = append(c.Env, variable)
	}
	return "$(" + name + ")"
}
