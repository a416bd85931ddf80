package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	extensionast "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
)

const home = "README.md"

var (
	//go:embed page.html
	layout   string
	markdown = goldmark.New(
		goldmark.WithExtensions(extension.Table), goldmark.WithParserOptions(parser.WithAutoHeadingID()))
)

// page is one Markdown file. Paths start at the top of the repository.
type page struct {
	Title, File string
	Body        template.HTML

	path    string
	anchors []string
	links   []link
	// listed are the pages that its tables link to.
	listed []string
}

type link struct{ path, anchor string }

// build returns the site's files by name. The README's table of pages is the menu.
// A page that the table lacks, or a dead link, is an error.
func build(repository fs.FS) (map[string][]byte, error) {
	first, err := readPage(repository, home)
	if err != nil {
		return nil, err
	}
	pages := []*page{first}
	for _, path := range first.listed {
		p, err := readPage(repository, path)
		if err != nil {
			return nil, err
		}
		pages = append(pages, p)
	}
	all, problems := fs.Glob(repository, "site/*.md")
	for _, path := range all {
		if !slices.Contains(first.listed, path) {
			problems = errors.Join(problems, fmt.Errorf("%s is not in the README's table of pages", path))
		}
	}
	files := map[string][]byte{}
	frame := template.Must(template.New("page").Parse(layout))
	for _, p := range pages {
		for _, l := range p.links {
			var err error
			if i := slices.IndexFunc(pages, func(other *page) bool { return other.path == l.path }); i < 0 {
				files[fileOf(l.path)], err = fs.ReadFile(repository, l.path)
			} else if l.anchor != "" && !slices.Contains(pages[i].anchors, l.anchor) {
				err = fmt.Errorf("%s has no heading #%s", l.path, l.anchor)
			}
			if err != nil {
				problems = errors.Join(problems, fmt.Errorf("a link in %s: %w", p.path, err))
			}
		}
		var html bytes.Buffer
		problems = errors.Join(problems, frame.Execute(&html, struct {
			*page
			Menu []*page
		}{p, pages}))
		files[p.File] = html.Bytes()
	}
	return files, problems
}

func fileOf(source string) string {
	if source == home {
		return "index.html"
	}
	if name, isPage := strings.CutSuffix(path.Base(source), ".md"); isPage {
		return name + ".html"
	}
	return path.Base(source)
}

func readPage(repository fs.FS, file string) (*page, error) {
	source, err := fs.ReadFile(repository, file)
	if err != nil {
		return nil, err
	}
	p := &page{path: file, File: fileOf(file)}
	document := markdown.Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if entering {
			p.visit(n, source)
		}
		return ast.WalkContinue, nil
	})
	var body strings.Builder
	err = markdown.Renderer().Render(&body, source, document)
	p.Body = template.HTML(body.String())
	return p, err
}

func (p *page) visit(n ast.Node, source []byte) {
	switch n := n.(type) {
	case *ast.Heading:
		id, _ := n.AttributeString("id")
		p.anchors = append(p.anchors, fmt.Sprintf("%s", id))
		if n.Level == 1 {
			p.Title = string(n.Lines().Value(source))
		}
	case *ast.Image:
		p.follow(&n.Destination)
	case *ast.Link:
		target := p.follow(&n.Destination)
		if n.Parent().Kind() == extensionast.KindTableCell && !slices.Contains(p.listed, target) {
			p.listed = append(p.listed, target)
		}
	}
}

// follow notes a link within the repository, points it at the site's file, and returns its path.
func (p *page) follow(destination *[]byte) string {
	if bytes.Contains(*destination, []byte("://")) {
		return ""
	}
	file, anchor, _ := strings.Cut(string(*destination), "#")
	l := link{p.path, anchor}
	if file != "" {
		l.path = path.Join(path.Dir(p.path), file)
	}
	p.links = append(p.links, l)
	*destination = []byte(strings.TrimSuffix(fileOf(l.path)+"#"+anchor, "#"))
	return l.path
}
