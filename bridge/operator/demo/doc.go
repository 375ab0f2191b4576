// Package demo is a scripted agent: an HTTP server that speaks the operator API, and has no model behind it.
// It backs "ttygate demo" and stands in for the agent in tests, which shape it with [Options].
//
// It has those habits of a real agent that a gateway can get wrong:
//
//   - Requests: null, base64 that is not canonical, or a kind that does not match the media type is a 400.
//   - Turns: headers come at once. Turns on one id run in order. Closing the connection aborts the turn.
//   - /cancel stops every turn on the id, and is not remembered.
//   - Connections: an idle one is closed after 5 s. A reader that stalls for 5 s kills its turn.
//   - /verbatim waits behind turns, and takes two of the history's 64 entries. A known key with other text is a 500.
//   - Questions work only on web: ids, and are visible 20 ms after the tool call starts. They take partial answers,
//     expire, and ignore suppressInteractionTools.
//   - Live input is applied at once, but read only when a round begins: see [Turn.Steering].
//   - Usage: each round has context_usage. An attempt may repeat its usage_update, and a cancelled one has none.
//   - An effort outside the model's effortLevels runs as low.
//   - Tools: Bash gains three arguments. An image comes as JSON text, cut at 256 KiB.
//   - Cron: runs are paged, their texts are cut at 2 KiB in a summary and 128 KiB in the detail, and their ids
//     need escaping. A test adds them with [Agent.AddJob] and [Agent.PutRun].
//
// Unlike a real agent, it cuts no other frames, and checks its key before it reads a body. It keeps 32 MiB
// of history over all conversations, and its last 512 questions and reply files, in memory.
package demo
