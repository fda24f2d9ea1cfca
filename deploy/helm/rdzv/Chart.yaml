apiVersion: v2
name: rdzv
description: A rendezvous store for distributed training, with generations, leases and named errors
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
keywords: [pytorch, torchrun, rendezvous, distributed-training]
