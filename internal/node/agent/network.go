package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const resolvConf = "/etc/resolv.conf"

// ipJSON is empty if iproute2 is missing.
func ipJSON[T any](ctx context.Context, args ...string) (list []T) {
	out, _ := exec.CommandContext(ctx, "ip", append([]string{"-json"}, args...)...).Output()
	_ = json.Unmarshal(out, &list)
	return list
}

type ipLink struct {
	Name      string `json:"ifname"`
	MAC       string `json:"address"`
	Addresses []struct {
		Local     netip.Addr `json:"local"`
		PrefixLen int        `json:"prefixlen"`
		Scope     string     `json:"scope"`
		Dynamic   bool       `json:"dynamic"`
	} `json:"addr_info"`
}

// physicalLinks leaves out bonds, VLANs and bridges, which an address alone would not bring back.
func physicalLinks(ctx context.Context) []ipLink {
	return slices.DeleteFunc(ipJSON[ipLink](ctx, "address", "show"), func(l ipLink) bool {
		_, err := os.Stat(filepath.Join("/sys/class/net", l.Name, "device"))
		return err != nil
	})
}

// staticLinks gives what no DHCP server would hand out again. An installer passes that to the first
// initramfs alone, so the token has to keep it. A node with a software TPM's socket has no network of its own.
func (a *agent) staticLinks(ctx context.Context) (links []pin.Link) {
	if info, err := os.Stat(a.tpmPath); err != nil || info.Mode()&fs.ModeDevice == 0 {
		return nil
	}
	for _, l := range physicalLinks(ctx) {
		link := pin.Link{MAC: l.MAC}
		for _, address := range l.Addresses {
			if address.Scope == "global" && !address.Dynamic {
				link.Addresses = append(link.Addresses, netip.PrefixFrom(address.Local, address.PrefixLen))
			}
		}
		if link.Addresses != nil {
			link.Routes, link.DNS = routesOf(ctx, l.Name), nameServers()
			links = append(links, link)
		}
	}
	return links
}

// maxRoutes keeps the token small on a node that has a route to every other.
const maxRoutes = 8

func routesOf(ctx context.Context, name string) (routes []pin.Route) {
	for _, family := range [][2]string{{"-4", "0.0.0.0/0"}, {"-6", "::/0"}} {
		found := ipJSON[struct {
			Dst     string
			Gateway netip.Addr
		}](ctx, family[0], "route", "show", "dev", name)
		for _, r := range found[:min(len(found), maxRoutes)] {
			if !strings.Contains(r.Dst, "/") && r.Dst != "default" {
				r.Dst += fmt.Sprint("/", r.Gateway.BitLen())
			}
			if to, err := netip.ParsePrefix(strings.Replace(r.Dst, "default", family[1], 1)); err == nil && r.Gateway.IsValid() {
				routes = append(routes, pin.Route{To: to, Via: r.Gateway})
			}
		}
	}
	return routes
}

var nameServer = regexp.MustCompile(`(?m)^nameserver\s+(\S+)`)

func nameServers() (servers []netip.Addr) {
	for _, file := range []string{resolvConf, "/run/systemd/resolve/resolv.conf"} {
		content, _ := os.ReadFile(file)
		for _, found := range nameServer.FindAllSubmatch(content, -1) {
			if server, err := netip.ParseAddr(string(found[1])); err == nil && !server.IsLoopback() && !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

// restoreLinks configures each of those interfaces that has no address. Whoever has the disk can
// change them, but gains only what someone on the network has already.
func (a *agent) restoreLinks(ctx context.Context, links []pin.Link) {
	if len(links) == 0 {
		return
	}
	for _, l := range physicalLinks(ctx) {
		i := slices.IndexFunc(links, func(stored pin.Link) bool { return stored.MAC == l.MAC })
		for _, address := range l.Addresses {
			if address.Scope == "global" {
				i = -1
			}
		}
		if i < 0 {
			continue
		}
		a.say("%s has no address, so it gets the one that it enrolled with: %v", l.Name, links[i].Addresses)
		commands, resolvers := [][]string{{"link", "set", "dev", l.Name, "up"}}, ""
		for _, address := range links[i].Addresses {
			commands = append(commands, []string{"address", "replace", address.String(), "dev", l.Name})
		}
		for _, r := range links[i].Routes {
			commands = append(commands, []string{"route", "replace", r.To.String(), "via", r.Via.WithZone("").String(), "dev", l.Name, "metric", "4096", "onlink"})
		}
		for _, args := range commands {
			if out, err := exec.CommandContext(ctx, "ip", args...).CombinedOutput(); err != nil {
				a.say("ip %s: %v: %s", strings.Join(args, " "), err, out)
			}
		}
		for _, server := range links[i].DNS {
			resolvers += "nameserver " + server.WithZone("").String() + "\n"
		}
		if resolvers != "" && nameServers() == nil {
			_ = os.Remove(resolvConf) // it may be a link to a resolver's own
			if err := os.WriteFile(resolvConf, []byte(resolvers), 0o600); err != nil {
				a.say("%v", err)
			}
		}
	}
}
