version: "2"

run:
  build-tags: [kafka]
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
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
