package cli_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tecoperator/tec-operator/internal/cli"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestMain(m *testing.M) {
	// Each run ends by printing its exit status, so that transcripts show it.
	exit := func(status int) {
		if status != 0 {
			fixture.Must(os.Stderr.WriteString("[exit " + strconv.Itoa(status) + "]\n"))
		}
		os.Exit(status)
	}
	runAgent := func() { exit(agent.Main(context.Background(), os.Args, os.Getenv, os.Stdin, os.Stdout, os.Stderr)) }
	testscript.Main(m, map[string]func(){
		"tec":       func() { exit(cli.Main(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) },
		"tec-agent": runAgent, "clevis-encrypt-trustee": runAgent, "clevis-decrypt-trustee": runAgent,
	})
}

func TestTranscripts(t *testing.T) {
	registry, d := fixture.StartRegistry(), fixture.Debian()
	t.Cleanup(registry.Close)
	image, booted := registry.Push("os", d.Image(d.Kernel)), d.Boot(d.Kernel)
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("IMAGE", image)
			env.Setenv("REGISTRY", registry.Host())
			env.Setenv("FILES", d.Dir)
			env.Setenv("TESTDATA", fixture.Testdata())
			env.Setenv("PCR4", booted.PCR(4).String())
			env.Setenv("PCR14", booted.PCR(14).String())
			initramfs := fixture.Initramfs(d.Kernel)
			log := d.Log(d.Kernel, initramfs)
			for name, content := range map[string][]byte{"initrd": initramfs, "good.log": log.Bytes(), "argument.log": log.WithArguments("site=a\x1b[2J").Bytes()} {
				fixture.Check(os.WriteFile(filepath.Join(env.WorkDir, name), content, 0o600))
			}
			return nil
		},
	})
}
