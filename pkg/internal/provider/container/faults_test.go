package container

import (
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

func TestOnlyAnotherClockShiftsAFaultsEnd(t *testing.T) {
	asked := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for theirs, want := range map[string]time.Duration{
		"2030-01-01T13:00:00.5+01:00": 0, "": 0, "2030-01-01T11:59:00Z": -time.Minute, "2030-01-01T12:01:01Z": time.Minute,
	} {
		if got := skewBetween(asked, asked.Add(time.Second), theirs); got != want {
			t.Errorf("%q: got %v, want %v", theirs, got, want)
		}
	}
}

func TestAHalfWrittenFaultIsPassedOverAndALaterFormatIsRefused(t *testing.T) {
	read := func(documents string) (int, error) {
		var files []tarstream.File
		for document := range strings.FieldsSeq(documents) {
			files = append(files, tarstream.File{Path: "faults/file", Data: []byte(document)})
		}
		archive := tarstream.Reader(files)
		defer archive.Close()
		faults, err := readFaults(archive)
		return len(faults), err
	}
	if count, err := read(`{"formatVersion":1,"kind":"pause","nodes":["a"]} {"formatV`); count != 1 || err != nil {
		t.Errorf("got %d faults, %v", count, err)
	}
	if _, err := read(`{"formatVersion":2}`); !format.IsTooNew(err) {
		t.Errorf("got %v", err)
	}
}
