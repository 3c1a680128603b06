version: "2"

run:
  build-tags: [kafka]
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    # Imports run down the table in ARCHITECTURE.md, and never up.
    depguard:
      rules:
        cmd:
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - pkg: oncesink/test
        consumer:
          files: ["${base-path}/consumer/*.go", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/internal/ui
            - pkg: github.com/jackc/pgx
            - pkg: github.com/redis
        repair:
          files: ["${base-path}/consumer/repair/**", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/consumer$
            - pkg: github.com/jackc/pgx
            - pkg: github.com/redis
        route:
          files: ["${base-path}/consumer/route/**", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/consumer$
            - pkg: oncesink/consumer/repair
            - pkg: github.com/jackc/pgx
            - pkg: github.com/redis
        fetch:
          files: ["${base-path}/consumer/fetch/**", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/consumer
            - pkg: oncesink/sink
            - pkg: oncesink/dedupe
            - pkg: github.com/jackc/pgx
        sink-and-below:
          files: ["${base-path}/sink/**", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/consumer
            - pkg: oncesink/internal/decode
            - pkg: oncesink/internal/mapping
            - pkg: github.com/twmb/franz-go
        sink:
          files: ["${base-path}/sink/*.go", "!$test"]
          deny:
            - pkg: oncesink/sink/admin
        catalog:
          files: ["${base-path}/sink/catalog/**", "!$test"]
          deny:
            - pkg: oncesink/sink$
            - pkg: oncesink/sink/admin
            - pkg: oncesink/sink/internal/rowsql
        dedupe:
          files: ["${base-path}/dedupe/**", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/consumer
            - pkg: oncesink/sink
            - pkg: oncesink/internal/row
            - pkg: oncesink/internal/mapping
            - pkg: github.com/jackc/pgx
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - pkg: oncesink/test
            - pkg: oncesink/cmd
            - pkg: oncesink/consumer
            - pkg: oncesink/sink
            - pkg: oncesink/dedupe
        config:
          files: ["${base-path}/config/**", "!$test"]
          deny:
            - pkg: oncesink
    errorlint:
      errorf: false # %v hides a cause on purpose
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: error-naming
        - name: error-return
        - name: receiver-naming
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
