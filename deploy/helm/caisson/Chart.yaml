apiVersion: v2
name: caisson
description: A fleet of hosts that run agents' commands in microVMs
type: application
version: 0.1.0
appVersion: 0.1.0
# For a preStop pause that needs no shell, and for appArmorProfile.
kubeVersion: ">=1.30.0-0"
