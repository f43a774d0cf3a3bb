apiVersion: v2
name: ballast
description: A coordinator and a pool of workers that train mixture-of-experts language models.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0" # for the disruption budget's unhealthyPodEvictionPolicy
