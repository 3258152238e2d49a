// Package peers keeps the gateway's peers folder, where the file ID.pub makes a device known.
package peers

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The gateway skips dotfiles, so it never reads half a key.
const unfinished = ".unfinished"

// Folder is the folder's path. It takes one call at a time. Files are not synced: the database is the record, and
// Reconcile restores the folder from it.
type Folder string

func (f Folder) file(id string) string { return filepath.Join(string(f), id+".pub") }

// Put makes a device known.
func (f Folder) Put(id string, keys []byte) error {
	if old, err := os.ReadFile(f.file(id)); err == nil && bytes.Equal(old, keys) {
		return nil // Spare the gateway a reload.
	}
	staged := filepath.Join(string(f), unfinished)
	if err := os.WriteFile(staged, keys, 0o644); err != nil {
		return err
	}
	return os.Rename(staged, f.file(id))
}

// Remove makes a device unknown.
func (f Folder) Remove(id string) error {
	if err := os.Remove(f.file(id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Reconcile leaves the folder with the .pub files of exactly these devices.
func (f Folder) Reconcile(devices map[string][]byte) error {
	files, err := os.ReadDir(string(f))
	if err != nil {
		return err
	}
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), ".pub"); ok && devices[id] == nil {
			if err := f.Remove(id); err != nil {
				return err
			}
		}
	}
	for id, keys := range devices {
		if err := f.Put(id, keys); err != nil {
			return err
		}
	}
	return nil
}
