package objects

import (
	"encoding/binary"
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Encode returns etcd's own KeyValue messages in the order of their keys, each after its length as a varint.
func (s Set) Encode() (data []byte) {
	for _, o := range s.Sorted() {
		pair := mvccpb.KeyValue{Key: []byte(o.Key), Value: o.Value, CreateRevision: o.Created, ModRevision: o.Modified}
		message, _ := pair.Marshal() // It has only bytes and numbers.
		data = append(binary.AppendUvarint(data, uint64(len(message))), message...)
	}
	return data
}

// Parse reads what [Set.Encode] wrote.
func Parse(data []byte) (Set, error) {
	set := Set{}
	for len(data) > 0 {
		var pair mvccpb.KeyValue
		size, read := binary.Uvarint(data)
		if read <= 0 || size > uint64(len(data)-read) || pair.Unmarshal(data[read:][:size]) != nil || len(pair.Key) == 0 {
			return nil, errors.New("etcd's contents are damaged")
		}
		set.add(string(pair.Key), &pair)
		data = data[read:][size:]
	}
	return set, nil
}

func (s Set) add(key string, pair *mvccpb.KeyValue) {
	s[key] = &Object{Key: key, Value: pair.Value, Created: pair.CreateRevision, Modified: pair.ModRevision}
}
