package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func (d *demo) story(ctx context.Context) error {
	debian := fixture.Debian()

	d.step("Approve an image with Debian's signed shim, GRUB and kernel in it")
	image, err := d.approve(ctx)
	if err != nil {
		return err
	}
	m := image.Status.Measurements
	say("The operator streamed its layers, and found shim %.12s…, GRUB %.12s… and kernel %.12s….",
		m.Loaders[0].Shim, m.Loaders[0].GRUB, m.Kernels[0].Digest)

	d.step("A stranger with no join token is turned away")
	stranger := d.stub
	stranger.Ignition.Config.Merge = slices.Clone(stranger.Ignition.Config.Merge)
	stranger.Ignition.Config.Merge[0].HTTPHeaders = nil
	if _, err = stranger.Enrol(ctx); err == nil {
		return errors.New("the stranger should have been refused")
	}
	say("The registration server says: %v", err)

	d.step("A node enrols and encrypts its disk")
	say("The nodes here have a software TPM and no firmware: the demo extends each TPM with what the firmware would have measured, and writes the event log. " +
		"cryptsetup, clevis and tec-agent are real, and work on a LUKS2 file.")
	first, err := d.provisioned(ctx)
	if err != nil {
		return err
	}
	say("It is machine %s. clevis has bound its disk, and no other passphrase is left.", first.ID)

	d.step("It reboots and opens the disk")
	if err := errors.Join(first.BootLogged(ctx, bootOf(debian.Kernel)), first.Unlock(ctx, first.Disk)); err != nil {
		return err
	}
	say("cryptsetup accepts the passphrase.")
	if err := d.showOutcome(ctx, first, v1alpha1.ReasonKeyReleased); err != nil {
		return err
	}

	d.step("A node with another kernel is refused")
	other, err := d.newNode(ctx, debian.OtherKernel)
	if err != nil {
		return err
	}
	if err := d.showRefusal(ctx, other, other.Provision(ctx, other.RawConfig), v1alpha1.ReasonKernelNotApproved); err != nil {
		return err
	}

	d.step("So is one with the approved kernel and another initramfs")
	if err := other.BootLogged(ctx, debian.Log(debian.Kernel, []byte("another initramfs"))); err != nil {
		return err
	}
	if err := d.showRefusal(ctx, other, other.Provision(ctx, other.RawConfig), v1alpha1.ReasonInitramfsNotApproved); err != nil {
		return err
	}

	d.step("The first node is given another node's disk, asks for its key, and is refused")
	neighbour, err := d.provisioned(ctx)
	if err != nil {
		return err
	}
	if err := d.showRefusal(ctx, first, first.Unlock(ctx, neighbour.Disk), v1alpha1.ReasonForeignKeyRequested); err != nil {
		return err
	}

	d.step("That other node joins the cluster, with no bootstrap token")
	if err := d.join(ctx, neighbour); err != nil {
		return err
	}

	d.step("The image is withdrawn: that Node is tainted, and the first node is refused its own key")
	if err := d.withdraw(ctx, image); err != nil {
		return err
	} else if err := d.showNode(ctx, v1alpha1.NodeFailing); err != nil {
		return err
	}
	if err := first.BootLogged(ctx, bootOf(debian.Kernel)); err != nil {
		return err
	}
	if err := d.showRefusal(ctx, first, first.Unlock(ctx, first.Disk), v1alpha1.ReasonNoApprovedImage); err != nil {
		return err
	}
	fmt.Println("\nThat is the whole flow.")
	return nil
}

func (d *demo) provisioned(ctx context.Context) (node, error) {
	n, err := d.newNode(ctx, fixture.Debian().Kernel)
	if err == nil {
		err = n.Provision(ctx, n.RawConfig)
	}
	return n, err
}

func (d *demo) approve(ctx context.Context) (*v1alpha1.ApprovedImage, error) {
	image := &v1alpha1.ApprovedImage{
		ObjectMeta: metav1.ObjectMeta{Name: imageName, Namespace: namespace},
		Spec:       v1alpha1.ApprovedImageSpec{Image: d.image},
	}
	if err := d.cp.Client.Create(ctx, image); err != nil {
		return nil, err
	}
	_, err := d.awaitCondition(ctx, image, &image.Status.Conditions, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	return image, err
}

func (d *demo) withdraw(ctx context.Context, image *v1alpha1.ApprovedImage) error {
	if err := d.cp.Client.Delete(ctx, image); err != nil {
		return err
	}
	return await(ctx, func() error {
		if err := d.cp.Client.Get(ctx, client.ObjectKeyFromObject(image), image); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the image is still there"), err)
		}
		return nil
	})
}
