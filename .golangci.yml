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
        # Each layer lists what it may import of this module: itself, and what docs/architecture.md draws before it.
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          deny: &module
            - {pkg: github.com/kpmigrate/kpmigrate/, desc: no import runs from one layer to a later one}
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
        reach:
          files: ["**/internal/reach/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
        inventory:
          files: ["**/inventory/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
        host:
          files: ["**/internal/host/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/internal/host
        connect:
          files: ["**/internal/connect/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/connect
        model:
          files: ["**/internal/model/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
        record:
          files: ["**/internal/record/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
            - github.com/kpmigrate/kpmigrate/internal/record
        observe:
          files: ["**/internal/observe/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
            - github.com/kpmigrate/kpmigrate/internal/record
            - github.com/kpmigrate/kpmigrate/internal/observe
        tasks:
          files: ["**/tasks/**", "**/internal/rbac/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
            - github.com/kpmigrate/kpmigrate/internal/record
            - github.com/kpmigrate/kpmigrate/internal/observe
            - github.com/kpmigrate/kpmigrate/tasks
            - github.com/kpmigrate/kpmigrate/internal/rbac
        # Planning is a pure function, so of the transports it knows only the API's types.
        decide:
          files: ["**/internal/decide/**", "**/migrations/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach/kube
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
            - github.com/kpmigrate/kpmigrate/internal/record
            - github.com/kpmigrate/kpmigrate/internal/observe
            - github.com/kpmigrate/kpmigrate/tasks
            - github.com/kpmigrate/kpmigrate/internal/decide
            - github.com/kpmigrate/kpmigrate/migrations
        # What acts or prints sees the finished plan, and decides nothing.
        act:
          files: ["**/internal/act/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
            - github.com/kpmigrate/kpmigrate/internal/record
            - github.com/kpmigrate/kpmigrate/internal/observe
            - github.com/kpmigrate/kpmigrate/tasks
            - github.com/kpmigrate/kpmigrate/internal/decide/plan$
            - github.com/kpmigrate/kpmigrate/internal/decide/rollout
            - github.com/kpmigrate/kpmigrate/internal/act
        report:
          files: ["**/internal/report/**", "**/internal/cronjob/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/kpmigrate/kpmigrate/internal/base
            - github.com/kpmigrate/kpmigrate/internal/reach
            - github.com/kpmigrate/kpmigrate/inventory
            - github.com/kpmigrate/kpmigrate/internal/host
            - github.com/kpmigrate/kpmigrate/internal/model
            - github.com/kpmigrate/kpmigrate/internal/record
            - github.com/kpmigrate/kpmigrate/internal/observe
            - github.com/kpmigrate/kpmigrate/tasks
            - github.com/kpmigrate/kpmigrate/internal/decide/plan$
            - github.com/kpmigrate/kpmigrate/internal/decide/rollout
            - github.com/kpmigrate/kpmigrate/internal/rbac
            - github.com/kpmigrate/kpmigrate/internal/act
            - github.com/kpmigrate/kpmigrate/internal/report
        usecase:
          files: ["**/internal/usecase/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/cli, desc: a use case knows nothing of the command line}
        # The stages of planning. Go refuses most imports of a later stage as a cycle; these are the ones that it would allow.
        stages:
          files: ["**/internal/decide/basis/**", "**/internal/decide/wish/**", "**/internal/decide/ownership/**", "**/internal/decide/goal/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/plan, desc: the goal comes before the plan}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/rollout, desc: the goal comes before the plan}
        plan:
          files: ["**/internal/decide/plan/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/basis, desc: a plan is plain data}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/wish, desc: a plan is plain data}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/ownership, desc: a plan is plain data}
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/goal, desc: a plan is plain data}
        migrations:
          files: ["**/migrations/**", "!$test"]
          deny:
            - {pkg: github.com/kpmigrate/kpmigrate/internal/decide/preflight, desc: the checks come after the steps}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
