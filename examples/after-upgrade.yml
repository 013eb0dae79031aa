# The last play of a kubespray upgrade. It removes a kube-proxy that the upgrade brought back, or brings each node's
# up to the cluster's version.
#
#   ansible-playbook -i hosts.yaml -b upgrade-cluster.yml after-upgrade.yml
#
# kpmigrate reads the inventory by itself. What you give Ansible on the command line (-u, -b, -e, a vault password)
# does not reach it, but for --limit: repeat that in kpmigrate_args.
- name: Bring kube-proxy to its wanted state
  hosts: all # a play on localhost would be skipped under --limit
  gather_facts: false
  become: false
  any_errors_fatal: true
  vars:
    ansible_become: false
    kpmigrate_args: []
  tasks:
    - name: Run kpmigrate
      delegate_to: localhost
      run_once: true
      ansible.builtin.command:
        argv: >-
          {{ ['kpmigrate', 'plan' if ansible_check_mode else 'run', '--yes', '--output=json', '--wait-for-control-plane=10m']
             + ansible_inventory_sources | map('regex_replace', '^', '--inventory=') | list
             + (['--limit=' ~ ansible_limit] if ansible_limit is defined else [])
             + kpmigrate_args }}
      check_mode: false # with --check it runs all the same, as a plan
      register: kpmigrate
      changed_when: (kpmigrate.stdout | default('{}', true) | from_json).changed | default(0) > 0
