version: "2"
run:
  timeout: 15m
  build-tags: [vm, interop, cluster, bench]
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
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
