apiVersion: v2
name: cpmonitor
description: Shards of the cpmonitor daemon, each with its own volume
version: 0.4.0
appVersion: "0.4.0"
kubeVersion: ">=1.25.0-0"
