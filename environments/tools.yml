# The conda package's builder, and Helm with a control plane on which the tests install the chart.
# scripts/test and scripts/package create it.
name: ballast-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - etcd
  - openssl
  - bubblewrap # for the pods' file systems
