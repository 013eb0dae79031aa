version: "2"
run:
  build-tags: [e2e, chaos, bench, calico]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, unconvert, unparam, usestdlibvars]
  settings:
    depguard:
      rules:
        product:
          files: ["$all", "!**/testenv/**", "!**/cmd/demo/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/testenv, desc: test worlds stay out of the product}
        base:
          files: ["**/internal/base/**", "**/internal/reach/**", "**/internal/host/**", "**/internal/model/**", "**/inventory/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/observe, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/migrations, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/tasks, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/act, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/report, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/usecase, desc: the lower layers know nothing of a run}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/cli, desc: the lower layers know nothing of a run}
        observe:
          files: ["**/internal/observe/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide, desc: facts come before decisions}
            - {pkg: github.com/kpmigrate/kpmigrate/migrations, desc: facts come before decisions}
            - {pkg: github.com/kpmigrate/kpmigrate/tasks, desc: facts come before decisions}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/act/executor, desc: facts come before decisions}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/report, desc: facts come before decisions}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/usecase, desc: facts come before decisions}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/cli, desc: facts come before decisions}
        decide:
          files: ["**/internal/decide/**", "**/migrations/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/reach/connect, desc: planning is a pure function}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/reach/remote, desc: planning is a pure function}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/reach/ssh, desc: planning is a pure function}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/act/executor, desc: planning is a pure function}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/report, desc: planning is a pure function}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/usecase, desc: planning is a pure function}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/cli, desc: planning is a pure function}
        goal:
          files: ["**/internal/decide/goal/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/preflight, desc: the goal knows no checks and no steps}
            - {pkg: github.com/kpmigrate/kpmigrate/migrations, desc: the goal knows no checks and no steps}
        act:
          files: ["**/tasks/**", "**/internal/act/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/goal, desc: what acts does not decide or print}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/preflight, desc: what acts does not decide or print}
            - {pkg: github.com/kpmigrate/kpmigrate/migrations, desc: what acts does not decide or print}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/report, desc: what acts does not decide or print}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/usecase, desc: what acts does not decide or print}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/cli, desc: what acts does not decide or print}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
