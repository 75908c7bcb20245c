// Apicheck prints the incompatible changes between the exported Go APIs of two
// versions of a module, and exits with status 1 if there are any.
//
// Usage: apicheck OLD_FOLDER NEW_FOLDER
//
// The comparison is apidiff's. The apidiff command cannot be used directly,
// because it compares a type from another package by import path and name only.
// It therefore rejects a type that moved to an internal package and left an alias
// behind, and it misses a field or method that was removed from such a type.
// Apicheck avoids both faults by first merging each version into one package.
package main

import (
	"errors"
	"fmt"
	"go/types"
	"log"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: apicheck OLD_FOLDER NEW_FOLDER")
	}
	changes, err := incompatibleChanges(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	if len(changes) > 0 {
		log.Fatalf("These changes can break programs written for the old version:\n%s", strings.Join(changes, "\n"))
	}
}

// incompatibleChanges returns one message for each incompatible change.
func incompatibleChanges(oldDir, newDir string) (messages []string, err error) {
	oldAPI, err := loadAPI(oldDir)
	if err != nil {
		return nil, err
	}
	newAPI, err := loadAPI(newDir)
	if err != nil {
		return nil, err
	}
	for _, change := range apidiff.Changes(oldAPI, newAPI).Changes {
		if !change.Compatible {
			messages = append(messages, strings.ReplaceAll(change.Message, exportedPrefix, ""))
		}
	}
	return messages, nil
}

// loadAPI returns one package that holds the exported names of every importable
// package of the module in dir.
func loadAPI(dir string) (*types.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedModule}, "./...")
	if err != nil {
		return nil, err
	}
	var importable []string
	for _, p := range loaded {
		if p.Name != "main" && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			importable = append(importable, p.PkgPath)
		}
	}
	if len(importable) == 0 || loaded[0].Module == nil {
		return nil, fmt.Errorf("%s has no module with importable packages", dir)
	}
	m := newMerger(loaded[0].Module.Path)
	if loaded, err = packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, importable...); err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 {
		return nil, errors.New(dir + " does not compile")
	}
	for _, p := range loaded {
		m.addPackage(p.Types)
	}
	return m.merged, nil
}
