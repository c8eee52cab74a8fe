package image

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Limits on walking a tree.
const (
	maxSymlinks = 40 // Linux's own limit for one path
	maxMatches  = 4096
	// maxWork bounds the time and memory that deep paths and long links can cost.
	// Following one part of a path costs 1, and a directory that it implies, more.
	maxWork        = 100_000_000
	impliedDirWork = 500
)

// node is a directory, a symbolic link or a file, as a container would see it.
// Hard links share a node, so each keeps its bytes when another name is replaced.
type node struct {
	children map[string]*node
	// list, if set, fills children on first use.
	list    func() (map[string]*node, error)
	symlink string
	// content is set for a regular file.
	content func() (*boot.Content, error)
	// work is counted on the root.
	work int
}

func newDir() *node { return &node{children: map[string]*node{}} }

func (n *node) isDir() bool { return n.children != nil || n.list != nil }

func (n *node) entries() (map[string]*node, error) {
	if n.list != nil {
		children, err := n.list()
		if err != nil {
			return nil, err
		}
		n.children, n.list = children, nil
	}
	return n.children, nil
}

// resolve follows a path and its symbolic links from the root n, and never
// leaves that root. A missing part gives nil or, with create, a new directory.
func (n *node) resolve(name string, create bool) (*node, error) {
	stack := []*node{n}
	todo := strings.Split(name, "/")
	for followed := 0; len(todo) > 0; {
		part, dir := todo[0], stack[len(stack)-1]
		todo = todo[1:]
		n.work++
		switch {
		case n.work > maxWork:
			return nil, unusable("its paths are too many and too deep to follow")
		case !dir.isDir():
			return nil, nil
		case part == "" || part == ".":
			continue
		case part == "..":
			stack = stack[:max(len(stack)-1, 1)]
			continue
		}
		children, err := dir.entries()
		if err != nil {
			return nil, err
		}
		child := children[part]
		switch {
		case child == nil && !create:
			return nil, nil
		case child == nil:
			n.work += impliedDirWork
			child = newDir()
			children[part] = child
		case child.symlink != "":
			if followed++; followed > maxSymlinks {
				return nil, unusable("%.200q passes through more than %d symbolic links", name, maxSymlinks)
			}
			if path.IsAbs(child.symlink) {
				stack = stack[:1]
			}
			todo = append(strings.Split(child.symlink, "/"), todo...)
			continue
		}
		stack = append(stack, child)
	}
	return stack[len(stack)-1], nil
}

type match struct {
	path string
	node *node
}

// glob finds the regular files that match a pattern, in order of name.
func (n *node) glob(pattern string) ([]match, error) {
	matches := []match{{node: n}}
	for part := range strings.SplitSeq(pattern, "/") {
		var next []match
		for _, dir := range matches {
			children, err := dir.node.entries()
			if err != nil {
				return nil, err
			}
			for _, name := range slices.Sorted(maps.Keys(children)) {
				if ok, _ := path.Match(part, name); !ok {
					continue
				}
				m := match{path: path.Join(dir.path, name)}
				if m.node, err = n.resolve(m.path, false); err != nil {
					return nil, err
				}
				if m.node != nil {
					next = append(next, m)
				}
			}
			if len(next) > maxMatches {
				return nil, unusable("more than %d paths match %s", maxMatches, pattern)
			}
		}
		matches = next
	}
	return slices.DeleteFunc(matches, func(m match) bool { return m.node.content == nil }), nil
}
