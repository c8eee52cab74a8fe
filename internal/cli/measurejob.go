package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/text"
)

func measureJobCommand() *cobra.Command {
	var rootfs, result string
	cmd := &cobra.Command{
		Use:    "measure-job --rootfs DIR",
		Short:  "Measure a mounted image, as the operator's Jobs do",
		Hidden: true, Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&rootfs, "rootfs", "", "the `directory` where the image is mounted")
	cmd.Flags().StringVar(&result, "result", corev1.TerminationMessagePathDefault, "the `file` for the result or the error")
	_ = cmd.MarkFlagRequired("rootfs")
	cmd.RunE = work(func(*cobra.Command, []string) error {
		var message string
		measured, err := image.FromDir(rootfs)
		if err == nil {
			message, err = image.EncodeHandoff(measured.Measurements)
		}
		if closed, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) {
			err = image.Unusable(fmt.Errorf("only root may read %s, and a Job does not run as root. File modes do not stop the operator, so let it read the image: "+
				`give it spec.imagePullSecrets or --registry-mirror, and do not run it with --measure=job. Or build the image with "chmod -R a+rX" on its boot files and their folders`,
				strings.TrimPrefix(closed.Path, filepath.Clean(rootfs))))
		}
		if err != nil {
			message = text.Line(err.Error(), 1000)
		}
		if writeErr := os.WriteFile(result, []byte(message), 0o600); writeErr != nil || !errors.Is(err, image.ErrUnusable) {
			return errors.Join(err, writeErr)
		}
		return failure{err, image.ExitUnusable}
	})
	return cmd
}
