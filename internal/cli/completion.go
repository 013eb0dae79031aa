package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// completionTimeout is how long a press of Tab may hang on a cluster that does not answer.
const completionTimeout = 3 * time.Second

func (a *app) addCompletions(root *cobra.Command) {
	choices := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	flags := map[string]cobra.CompletionFunc{
		"output": func(command *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
			return choices(formatsOf(command.Name())...)(command, args, word)
		},
		"allow": a.completeList(",", func(context.Context) []string { return request.Traps() }),
		"limit": a.completeList(",:&!", a.hostsAndGroups),
	}
	for _, row := range request.Table() {
		if len(row.Choices) > 0 {
			flags[row.Name] = choices(row.Choices...)
		}
	}
	runs := map[string]func(record.Run) bool{
		"history":  func(record.Run) bool { return true },
		"rollback": func(run record.Run) bool { return run.Undoes == "" && run.Outcome != record.RolledBack },
	}
	for _, command := range append(root.Commands(), root) {
		for name, complete := range flags {
			if command.LocalFlags().Lookup(name) != nil {
				cobra.CheckErr(command.RegisterFlagCompletionFunc(name, complete))
			}
		}
		if offered := runs[command.Name()]; offered != nil {
			command.ValidArgsFunction = a.completeList("", func(ctx context.Context) []string { return a.runIDs(ctx, offered) })
		} else if command.Name() != "run" && command != root {
			command.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
}

// completeList completes the last item of a list. It asks nothing and reports nothing: the shell owns the terminal.
func (a *app) completeList(separators string, candidates func(context.Context) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		a.screen = report.NewScreen(io.Discard, nil)
		a.Stdin, a.errs.Out = strings.NewReader(""), a.screen
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		head := typed[:strings.LastIndexAny(typed, separators)+1]
		for _, candidate := range candidates(ctx) {
			if word := head + candidate; strings.HasPrefix(word, typed) && !strings.Contains(word, "\n") {
				words = append(words, display.Safe(word))
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

func (a *app) hostsAndGroups(ctx context.Context) []string {
	loaded, err := a.loadInventory(ctx)
	if err != nil {
		return nil
	}
	hosts, _ := loaded.Select("") // without hosts there are still groups
	return append(loaded.Groups(), hosts...)
}

// runIDs lists the newest first, each with its description.
func (a *app) runIDs(ctx context.Context, offered func(record.Run) bool) (ids []string) {
	a.request.WaitTimeout = completionTimeout
	s, err := a.open(ctx, false)
	if err != nil {
		return nil
	}
	stored, _ := s.Record(ctx) // history explains a damaged one
	for _, run := range slices.Backward(stored.Runs) {
		if offered(run) {
			ids = append(ids, cobra.CompletionWithDesc(run.ID, string(run.Outcome)+": "+run.Summary))
		}
	}
	return ids
}
