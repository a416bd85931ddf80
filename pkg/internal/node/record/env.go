package record

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"sync"
)

// EnvHash tells whether a node's env has changed, and not what it is.
// Every node has the record, and env may hold passwords.
type EnvHash struct {
	Salt string `json:"salt"`
	// Sum is PBKDF2 with SHA-256, over all names and values at once, so that guessing is slow.
	Sum string `json:"sum"`
}

// envHashRounds is part of the format.
const envHashRounds = 100_000

// envSums spares a command from hashing one env again for each node that it writes to or reads from.
var envSums sync.Map

func hashEnv(salt string, env map[string]string) EnvHash {
	text, _ := json.Marshal(env) // Strings always encode, and the names come sorted.
	key := sha256.Sum256(append([]byte(salt+"\x00"), text...))
	sum, _ := envSums.LoadOrStore(key, sync.OnceValue(func() string {
		// Only a strict FIPS mode refuses anything, and then only a salt shorter than a record's ID.
		sum, _ := pbkdf2.Key(sha256.New, string(text), []byte(salt), envHashRounds, sha256.Size)
		return hex.EncodeToString(sum)
	}))
	return EnvHash{Salt: salt, Sum: sum.(func() string)()}
}

// HasEnv reports whether the node was made with exactly these variables.
func (n Node) HasEnv(env map[string]string) bool {
	if n.EnvHash == (EnvHash{}) || len(n.Config.Env) > 0 {
		return maps.Equal(n.Config.Env, env)
	}
	return hashEnv(n.EnvHash.Salt, env) == n.EnvHash
}

// withoutEnv returns a copy of r that has hashes in place of the nodes' env. It is also the migration from version 1.
func (r Record) withoutEnv() Record {
	r.InitNode.Env = nil
	r.Nodes = slices.Clone(r.Nodes)
	for i, n := range r.Nodes {
		if len(n.Config.Env) > 0 {
			r.Nodes[i].EnvHash = hashEnv(r.ID+"/"+n.Config.Name, n.Config.Env)
		}
		r.Nodes[i].Config.Env = nil
	}
	return r
}
