version: "2"
run:
  timeout: 15m
  build-tags: [vm, interop, cluster, bench]
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - depguard
    - errorlint
    - forcetypeassert
    - gosec
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
  settings:
    depguard:
      rules:
        attest: # verifies, with no I/O
          files: ["**/internal/attest/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/tecoperator/tec-operator/internal/attest
            - github.com/tecoperator/tec-operator/internal/text
            - github.com/tecoperator/tec-operator/internal/wire
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal
            - pkg: os
            - pkg: net$
            - pkg: net/http
            - pkg: k8s.io/client-go
            - pkg: sigs.k8s.io/controller-runtime
        policy: # decides, with no I/O
          files: ["**/internal/policy/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/tecoperator/tec-operator/internal/attest
            - github.com/tecoperator/tec-operator/internal/policy
            - github.com/tecoperator/tec-operator/internal/text
            - github.com/tecoperator/tec-operator/internal/wire
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal
            - pkg: os
            - pkg: net$
            - pkg: net/http
            - pkg: k8s.io/client-go
            - pkg: sigs.k8s.io/controller-runtime
        node: # the agent has no Kubernetes in it
          files: ["**/internal/node/**", "**/internal/wire/**", "**/internal/text/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/tecoperator/tec-operator/internal/atomicfile
            - github.com/tecoperator/tec-operator/internal/node
            - github.com/tecoperator/tec-operator/internal/text
            - github.com/tecoperator/tec-operator/internal/version
            - github.com/tecoperator/tec-operator/internal/wire
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal
            - pkg: k8s.io
            - pkg: sigs.k8s.io
            - pkg: github.com/tecoperator/tec-operator/api
        kube: # plumbing, with no rule of ours
          files: ["**/internal/kube/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/tecoperator/tec-operator/internal/text
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal
        below-the-programs: # what the operator, the servers and the commands share
          files: ["**/internal/audit/**", "**/internal/collateral/**", "**/internal/fleet/**", "**/internal/image/**", "**/internal/install/**", "**/internal/keys/**", "**/internal/report/**", "**/internal/trustee/**", "**/internal/upstream/**", "**/internal/admin/**", "!$test"]
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal/cli
            - pkg: github.com/tecoperator/tec-operator/internal/controller
            - pkg: github.com/tecoperator/tec-operator/internal/server
        server: # the operator may embed a server, never the reverse
          files: ["**/internal/server/**", "!$test"]
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal/admin
            - pkg: github.com/tecoperator/tec-operator/internal/cli
            - pkg: github.com/tecoperator/tec-operator/internal/controller
        controller: # only cmd/tec imports cli
          files: ["**/internal/controller/**", "!$test"]
          deny:
            - pkg: github.com/tecoperator/tec-operator/internal/admin
            - pkg: github.com/tecoperator/tec-operator/internal/cli
    gosec:
      excludes:
        - G204 # we run the programs that the caller names
        - G304 # and read the files
        - G404 # math/rand is for jitter and seeded tests; keys use crypto/rand
        - G702 # the taint rules take every flag and variable for an attack
        - G703
        - G704
        - G705
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests make up keys and malformed input on purpose.
      - path: _test\.go
        linters: [gosec, forcetypeassert, containedctx]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tecoperator/tec-operator]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
