version: "2"

run:
  timeout: 15m
  allow-serial-runners: true
  build-tags:
    - sweep

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - godox
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        plain-client-go:
          deny:
            - pkg: sigs.k8s.io/controller-runtime
              desc: the operator is built on client-go alone
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    paths:
      - ^generated/

formatters:
  enable:
    - gofmt
  exclusions:
    paths:
      - ^generated/
