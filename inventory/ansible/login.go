package ansible

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/kballard/go-shellquote"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// ErrUnsupportedLogin marks a host that Ansible reaches in a way that we do not, such as WinRM or su.
var ErrUnsupportedLogin = errors.New("unsupported login")

// option is one thing about a login: its variables, weakest first and apart by spaces, and its settings.
type option struct {
	variables string
	settings  sources
}

var (
	connectionOption = option{"ansible_connection", "defaults.transport ANSIBLE_TRANSPORT"}
	addressOption    = option{"ansible_host ansible_ssh_host", ""}
	portOption       = option{"ansible_port ansible_ssh_port", "defaults.remote_port ANSIBLE_REMOTE_PORT"}
	userOption       = option{"ansible_user ansible_ssh_user", "defaults.remote_user ANSIBLE_REMOTE_USER"}
	passwordOption   = option{"ansible_password ansible_ssh_pass ansible_ssh_password", ""}
	keyFileOption    = option{"ansible_private_key_file ansible_ssh_private_key_file", "defaults.private_key_file ANSIBLE_PRIVATE_KEY_FILE"}
	timeoutOption    = option{"ansible_ssh_timeout", "defaults.timeout ssh_connection.timeout ANSIBLE_TIMEOUT ANSIBLE_SSH_TIMEOUT"}
	hostKeyOption    = option{
		"ansible_host_key_checking ansible_ssh_host_key_checking",
		"defaults.host_key_checking ssh_connection.host_key_checking ANSIBLE_HOST_KEY_CHECKING ANSIBLE_SSH_HOST_KEY_CHECKING",
	}
	sshArgsOptions = []option{
		{"ansible_ssh_args", "ssh_connection.ssh_args ANSIBLE_SSH_ARGS"},
		{"ansible_ssh_common_args", "ssh_connection.ssh_common_args ANSIBLE_SSH_COMMON_ARGS"},
		{"ansible_ssh_extra_args", "ssh_connection.ssh_extra_args ANSIBLE_SSH_EXTRA_ARGS"},
	}

	becomeOption         = option{"ansible_become", "privilege_escalation.become ANSIBLE_BECOME"}
	becomeMethodOption   = option{"ansible_become_method", "privilege_escalation.become_method ANSIBLE_BECOME_METHOD"}
	becomeUserOption     = option{"ansible_become_user ansible_sudo_user", "privilege_escalation.become_user sudo_become_plugin.user ANSIBLE_BECOME_USER ANSIBLE_SUDO_USER"}
	becomePasswordOption = option{"ansible_become_password ansible_become_pass ansible_sudo_pass", "sudo_become_plugin.password ANSIBLE_BECOME_PASS ANSIBLE_SUDO_PASS"}
	becomeProgramOption  = option{"ansible_become_exe ansible_sudo_exe", "privilege_escalation.become_exe sudo_become_plugin.executable ANSIBLE_BECOME_EXE ANSIBLE_SUDO_EXE"}
	becomeFlagsOption    = option{"ansible_become_flags ansible_sudo_flags", "privilege_escalation.become_flags sudo_become_plugin.flags ANSIBLE_BECOME_FLAGS ANSIBLE_SUDO_FLAGS"}
)

// option returns the strongest of the variables, the flag's value, the environment and ansible.cfg.
func (r *Reader) option(o option, flag string) *Variable {
	names := strings.Fields(o.variables)
	if v := r.Get(names...); v != nil {
		return v
	}
	if flag != "" {
		return &Variable{name: names[0], Value: flag, at: notAFile("the command line")}
	}
	return r.inv.config.find(o.settings)
}

// Connection returns how to log in to the host, but for Become.
func (r *Reader) Connection() remote.Target {
	target := remote.Target{Name: r.host.name, Address: r.host.name}
	flags := r.inv.options
	plugin := r.option(connectionOption, flags.Connection)
	switch pluginName(r.AsWord(plugin)) {
	case "", "ssh", "smart", "paramiko", "paramiko_ssh", "libssh", "mitogen_ssh":
	case "local":
		target.Local = true
		return target
	default:
		r.Fail(plugin, "%w: %s is neither ssh nor local", ErrUnsupportedLogin, r.Show(plugin))
	}
	target.Address = r.asName(r.option(addressOption, ""))
	if target.Address == "" {
		target.Address = r.asName(&Variable{name: "the name", Value: r.host.name, at: r.host.source})
	}
	if inner, ok := strings.CutPrefix(target.Address, "["); ok {
		target.Address = strings.TrimSuffix(inner, "]")
	}
	target.Port = r.asNumber(r.option(portOption, ""), math.MaxUint16)
	target.User = r.asName(r.option(userOption, flags.User))
	target.Password = r.password(passwordOption, flags.Password, flags.PasswordFile, passwordFileSetting)
	if key := r.option(keyFileOption, flags.KeyFile); key != nil {
		target.KeyFile = r.inv.config.expand(r.AsText(key))
		if r.inv.config.values[key.name] != nil {
			target.KeyFile = r.inv.config.path(keyFileOption.settings)
		}
	}
	for i, flag := range []string{"", flags.SSHCommonArgs, flags.SSHExtraArgs} {
		target.SSHArgs = append(target.SSHArgs, r.asArguments(r.option(sshArgsOptions[i], flag))...)
	}
	if check := r.option(hostKeyOption, ""); check != nil && check.Value != "" {
		target.SkipHostKeyCheck = !r.AsBool(check)
	}
	const day = 24 * 60 * 60
	target.Timeout = flags.Timeout
	if target.Timeout == 0 || r.Get(timeoutOption.variables) != nil {
		target.Timeout = time.Duration(r.asNumber(r.option(timeoutOption, ""), day)) * time.Second
	}
	return target
}

// Become returns how to become root there.
func (r *Reader) Become() remote.Become {
	flag := ""
	if r.inv.options.Become {
		flag = "true"
	}
	if !r.AsBool(r.option(becomeOption, flag)) {
		return remote.Become{}
	}
	if method := r.option(becomeMethodOption, r.inv.options.BecomeMethod); !slices.Contains([]string{"", "sudo"}, pluginName(r.AsWord(method))) {
		r.Fail(method, "%w: only sudo is supported, not %s; use sudo or log in as root", ErrUnsupportedLogin, r.Show(method))
	}
	return remote.Become{
		Enabled:  true,
		User:     r.asName(r.option(becomeUserOption, r.inv.options.BecomeUser)),
		Password: r.password(becomePasswordOption, r.inv.options.BecomePassword, r.inv.options.BecomePasswordFile, becomeFileSetting),
		Program:  r.AsText(r.option(becomeProgramOption, "")),
		Flags:    r.asArguments(r.option(becomeFlagsOption, "")),
	}
}

// pluginName drops the collection from a name such as ansible.builtin.ssh.
func pluginName(name string) string {
	return strings.ToLower(name[strings.LastIndex(name, ".")+1:])
}

func (r *Reader) password(o option, flag, fileFlag string, file sources) remote.Secret {
	namedBy, path := r.inv.config.find(file), r.inv.config.path(file)
	if fileFlag != "" {
		namedBy, path = &Variable{name: "the password file", at: notAFile("the command line")}, r.inv.config.expand(fileFlag)
	}
	// The flag's file beats a password in the environment or ansible.cfg, but not a variable.
	if v := r.option(o, flag); v != nil && (fileFlag == "" || r.Get(strings.Fields(o.variables)...) != nil) {
		return remote.Secret(r.AsText(v))
	}
	if path == "" {
		return ""
	}
	password, err := r.inv.secrets.passwordIn(path)
	if err != nil {
		r.Fail(namedBy, "%w", err)
	}
	return remote.Secret(strings.TrimRight(password, "\r\n"))
}

// asName reads an address or a user name, which ssh must not be able to take for an option.
func (r *Reader) asName(v *Variable) string {
	text := r.AsWord(v)
	if strings.HasPrefix(text, "-") || strings.ContainsFunc(text, unicode.IsControl) || strings.Contains(text, "{{") {
		r.Fail(v, "expected an address or a name, found %s", r.Show(v))
	}
	return text
}

func (r *Reader) asArguments(v *Variable) []string {
	words, err := shellquote.Split(r.AsText(v))
	if err != nil {
		r.Fail(v, "%w", err)
	}
	if len(words) == 0 {
		return nil
	}
	return words
}

func (r *Reader) asNumber(v *Variable, most int) int {
	text := r.AsWord(v)
	n, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if text != "" && (err != nil || n < 1 || n > most) {
		r.Fail(v, "expected a whole number from 1 to %d, found %s", most, r.Show(v))
	}
	return n
}
