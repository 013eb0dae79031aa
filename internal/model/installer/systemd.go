package installer

// Systemd is the name of whatever writes a unit for kube-proxy, as kubeasz and "the hard way" do.
const Systemd = "systemd"

func systemd() Installer {
	return Installer{Name: Systemd, Advice: "take kube-proxy's unit out of your playbooks"}
}
