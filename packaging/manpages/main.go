// Command manpages writes kpmigrate's man pages and shell completions under a prefix such as usr/share.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra/doc"

	"github.com/kpmigrate/kpmigrate/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: manpages DIRECTORY")
		os.Exit(1)
	}
	if err := write(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "manpages:", err)
		os.Exit(1)
	}
}

func write(share string) error {
	var errs []error
	in := func(directory string) string {
		errs = append(errs, os.MkdirAll(filepath.Join(share, directory), 0o755))
		return filepath.Join(share, directory)
	}
	root := cli.Commands()
	root.DisableAutoGenTag = true
	root.Long = strings.ReplaceAll(root.Long, "\n  ", "\n    ") // the pages go through Markdown
	man := in("man/man1")
	bash := in("bash-completion/completions")
	zsh := in("zsh/vendor-completions")
	fish := in("fish/vendor_completions.d")
	return errors.Join(append(errs,
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "kpmigrate", Manual: "User Commands"}, man),
		root.GenBashCompletionFileV2(filepath.Join(bash, "kpmigrate"), true),
		root.GenZshCompletionFile(filepath.Join(zsh, "_kpmigrate")),
		root.GenFishCompletionFile(filepath.Join(fish, "kpmigrate.fish"), true))...)
}
