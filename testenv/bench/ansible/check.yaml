# What a run with no change finds out: whether each host is a Node, which proxy it is set to run, which it runs, and
# whether that has synced. Needs the variables kubectl and kubeconfig.
- name: Check kube-proxy
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: List the proxy pods' nodes
      ansible.builtin.command:
        argv: ["{{ kubectl }}", --kubeconfig, "{{ kubeconfig }}", -n, kube-system, get, pods, -l, k8s-app=kube-proxy, -o, "jsonpath={.items[*].spec.nodeName}"]
      delegate_to: localhost
      become: false
      run_once: true
      register: pods
      changed_when: false

    - name: List the Nodes' machines
      ansible.builtin.command:
        argv: ["{{ kubectl }}", --kubeconfig, "{{ kubeconfig }}", get, nodes, -o, "jsonpath={.items[*].status.nodeInfo.machineID}"]
      delegate_to: localhost
      become: false
      run_once: true
      register: machines
      changed_when: false

    - name: A kubelet runs, on a machine that the API knows
      ansible.builtin.shell: pgrep -x kubelet && cat /etc/machine-id
      register: kubelet
      changed_when: false
      failed_when: kubelet.rc != 0 or kubelet.stdout_lines[-1] not in machines.stdout.split()

    - name: There is no static manifest
      ansible.builtin.command: grep -rl kube-proxy /etc/kubernetes/manifests
      register: manifests
      changed_when: false
      failed_when: manifests.rc != 1

    - name: One proxy runs, and the API knows it
      ansible.builtin.command: pgrep -cx kube-proxy
      register: processes
      changed_when: false
      failed_when: processes.stdout != '1' or inventory_hostname not in pods.stdout.split()

    - name: It has synced
      ansible.builtin.shell: curl -s http://127.0.0.1:10249/metrics | grep '^kubeproxy_sync_proxy_rules_last_timestamp_seconds.* [1-9]'
      changed_when: false
