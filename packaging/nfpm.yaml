# The .deb and the .rpm. dist.sh lays out the sources, and sets ARCH and VERSION.
name: kpmigrate
arch: ${ARCH}
version: ${VERSION}
section: admin
priority: optional
maintainer: The kpmigrate project
homepage: https://github.com/kpmigrate/kpmigrate
license: Apache-2.0
description: |
  move kube-proxy between DaemonSet, static pod and none
  kpmigrate reads an Ansible inventory and changes how kube-proxy runs, node by
  node, over SSH and the Kubernetes API, with a plan and a rollback.
contents:
  - {src: kpmigrate, dst: /usr/bin/kpmigrate, file_info: {mode: 0755}}
  - {src: kubectl_complete-kpmigrate, dst: /usr/bin/kubectl_complete-kpmigrate, file_info: {mode: 0755}}
  - {src: kpmigrate, dst: /usr/bin/kubectl-kpmigrate, type: symlink}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: kpmigrate.1.gz, dst: /usr/share/man/man1/kubectl-kpmigrate.1.gz, type: symlink}
  - {src: share/doc/kpmigrate, dst: /usr/share/doc/kpmigrate, type: tree}
  - {src: share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: share/zsh/vendor-completions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: share/zsh/vendor-completions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
