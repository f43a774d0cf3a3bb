# Helm and a control plane, on which the tests install the chart. scripts/test creates it.
name: ballast-kubernetes
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - etcd
  - openssl
  - bubblewrap # for the pods' file systems
