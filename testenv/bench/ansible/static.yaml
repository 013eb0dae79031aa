# Moves kubeadm's kube-proxy from its DaemonSet to static pods, one node at a time, with no pod restarted out of turn.
# It keeps no record and has no way back. Needs the variables kubectl, kubeconfig and scratch (an empty directory).
- name: Prepare
  hosts: localhost
  gather_facts: false
  become: false
  vars: &vars
    k: "{{ kubectl }} --kubeconfig {{ kubeconfig }} -n kube-system"
    home: /var/lib/kube-proxy-static
  tasks:
    - name: Read the DaemonSet, its settings and the CA
      ansible.builtin.command: "{{ k }} get daemonset/kube-proxy configmap/kube-proxy configmap/kube-root-ca.crt -o json"
      register: objects
      changed_when: false

    - name: Keep the DaemonSet off labelled nodes
      ansible.builtin.command: "{{ k }} patch daemonset kube-proxy --type merge -p {{ gate | to_json | quote }}"
      vars:
        gate:
          spec:
            updateStrategy: {type: OnDelete, rollingUpdate: null}
            template:
              spec:
                affinity:
                  nodeAffinity:
                    requiredDuringSchedulingIgnoredDuringExecution:
                      nodeSelectorTerms: [{matchExpressions: [{key: example.com/static-proxy, operator: DoesNotExist}]}]

- name: Stage every node at once
  hosts: all
  gather_facts: false
  become: true
  vars:
    <<: *vars
    found: "{{ (hostvars.localhost.objects.stdout | from_json)['items'] }}"
  tasks:
    - name: Issue the node's certificate
      ansible.builtin.shell: |
        set -e
        name=static-proxy-{{ inventory_hostname }}
        request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=system:kube-proxy -keyout {{ scratch }}/$name | base64 -w0)
        {{ k }} create --validate=false -f - >&2 <<END
        {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": "$name"},
         "spec": {"request": "$request", "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth", "digital signature"]}}
        END
        {{ k }} certificate approve $name >&2
        {{ k }} wait csr/$name --for 'jsonpath={.status.certificate}' >&2
        {{ k }} get csr/$name -o 'jsonpath={.status.certificate}' | base64 -d
        cat {{ scratch }}/$name
      delegate_to: localhost
      become: false
      register: client

    - name: Write the settings and the credential
      ansible.builtin.shell: # one task, where a loop over copy would be four module runs
        cmd: umask 077 && mkdir -p /etc/kubernetes/manifests {{ home }} && cd {{ home }} && while read -r name data; do echo "$data" | base64 -d >"$name"; done
        stdin: |-
          config.conf {{ found[1].data['config.conf'] | b64encode }}
          kubeconfig.conf {{ client_config | to_json | b64encode }}
      no_log: true
      vars:
        client_config:
          current-context: default
          contexts: [{name: default, context: {cluster: default, user: default}}]
          clusters:
            - name: default
              cluster:
                server: "{{ (found[1].data['kubeconfig.conf'] | from_yaml).clusters[0].cluster.server }}"
                certificate-authority-data: "{{ found[2].data['ca.crt'] | b64encode }}"
          users:
            - name: default
              user:
                client-certificate-data: "{{ client.stdout | b64encode }}"
                client-key-data: "{{ client.stdout | b64encode }}"

- name: Swap
  hosts: all
  gather_facts: false
  become: true
  serial: "{{ window | default(1) }}"
  any_errors_fatal: true
  vars:
    <<: *vars
    spec: "{{ (hostvars.localhost.objects.stdout | from_json)['items'][0].spec.template.spec }}"
  tasks:
    - name: Take the DaemonSet's pod away
      ansible.builtin.command: "{{ k }} label --overwrite node {{ inventory_hostname }} example.com/static-proxy=true"
      delegate_to: localhost
      become: false

    # The waits loop on the node, since Ansible's own retries sleep whole seconds.
    - name: Wait until the old proxy has exited
      ansible.builtin.command: timeout 120 sh -c 'while pgrep -x kube-proxy; do sleep 0.1; done'
      changed_when: false

    - name: Write the manifest
      ansible.builtin.copy:
        dest: /etc/kubernetes/manifests/kube-proxy.json
        content: "{{ pod | to_json }}"
        mode: "0600"
      vars:
        pod:
          apiVersion: v1
          kind: Pod
          metadata: {name: kube-proxy, namespace: kube-system}
          spec:
            hostNetwork: true
            priorityClassName: system-node-critical
            containers: "{{ spec.containers }}"
            volumes: "{{ spec.volumes | rejectattr('name', 'eq', 'kube-proxy') | list + [{'name': 'kube-proxy', 'hostPath': {'path': home}}] }}"

    - name: Wait for the new proxy's first sync
      ansible.builtin.command:
        argv:
          - timeout
          - "120"
          - sh
          - -c
          - until curl -s http://127.0.0.1:10249/metrics | grep '^kubeproxy_sync_proxy_rules_last_timestamp_seconds.* [1-9]'; do sleep 0.1; done
      changed_when: false
