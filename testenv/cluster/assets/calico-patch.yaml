# What calico-node needs to run from a folder of programs, and to leave the machine's kernel alone.
spec:
  template:
    spec:
      # One of them would mount the machine's cgroups.
      initContainers: null
      volumes:
        - {name: programs, hostPath: {path: /opt/lab/calico}}
        - {name: sys-kernel-security, $patch: delete}
      containers:
        - name: calico-node
          command: [sh, /opt/calico/calico-node.sh]
          livenessProbe: null
          volumeMounts:
            - {name: programs, mountPath: /opt/calico}
            - {mountPath: /sys/kernel/security, $patch: delete}
          env:
            - {name: PATH, value: "/opt/calico/bin:/usr/sbin:/bin"}
            - {name: LD_LIBRARY_PATH, value: /opt/calico/lib}
            - {name: IP_AUTODETECTION_METHOD, value: kubernetes-internal-ip}
            # The nodes share a subnet, where the manifest's CrossSubnet would leave the tunnel unused.
            - {name: CALICO_IPV4POOL_VXLAN, value: Always}
            - {name: FELIX_BPFDISABLEUNPRIVILEGED, value: "false"}
            - {name: FELIX_BPFJITHARDENING, value: Strict}
            - {name: FELIX_USAGEREPORTINGENABLED, value: "false"}
            - {name: FELIX_AWSSRCDSTCHECK, value: DoNothing}
            - {name: FELIX_XDPENABLED, value: "false"}
            - {name: FELIX_FLOWLOGSLOCALREPORTER, value: Disabled}
