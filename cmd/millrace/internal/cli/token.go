package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/millrace-mq/millrace/handlers/access"
)

type tokenCmd struct {
	Create tokenCreateCmd `cmd:"" help:"Add a token to a file, and print its secret."`
	List   tokenListCmd   `cmd:"" help:"Show a file's tokens and their grants."`
	Revoke tokenRevokeCmd `cmd:"" help:"Remove a token from a file."`
}

type tokenFileFlag struct {
	Tokens string `required:"" placeholder:"FILE" help:"The file that brokers are given with --tokens."`
}

type tokenCreateCmd struct {
	tokenFileFlag
	Name  string         `required:"" help:"What the token is for; no other in the file has this name."`
	Allow []access.Grant `required:"" placeholder:"GRANT" help:"read, consume, write or admin on a topic pattern, such as 'write:logs-*'."`
}

func (c *tokenCreateCmd) Run(ctx context.Context) error {
	secret, err := access.Create(ctx, c.Tokens, access.Token{Name: c.Name, Allow: c.Allow})
	if err != nil {
		return err
	}
	if _, err = fmt.Println(secret); err == nil && stdoutIsTerminal {
		printToStderr("this secret is not shown again; running brokers take it after a SIGHUP")
	}
	return err
}

type tokenListCmd struct {
	tokenFileFlag
	JSON bool `help:"Print JSON, for scripts."`
}

func (c *tokenListCmd) Run() error {
	tokens, err := access.List(c.Tokens)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(os.Stdout, map[string]any{"tokens": tokens})
	}
	var t table
	t.addRow("NAME", "ALLOW")
	for _, token := range tokens {
		grants := make([]string, len(token.Allow))
		for i, grant := range token.Allow {
			grants[i] = grant.String()
		}
		t.addRow(token.Name, strings.Join(grants, ","))
	}
	return t.print()
}

type tokenRevokeCmd struct {
	tokenFileFlag
	Name string `required:"" help:"The token's name."`
}

func (c *tokenRevokeCmd) Run(ctx context.Context) error {
	if err := access.Revoke(ctx, c.Tokens, c.Name); err != nil {
		return err
	}
	printToStderr("running brokers accept %q until they get a SIGHUP", c.Name)
	return nil
}
