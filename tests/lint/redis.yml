# What Redis adds to Lua 5.1, as far as the pool uses it.
base: lua51
globals:
  KEYS: {any: true}
  ARGV: {any: true}
  redis.call: {args: [{type: "..."}]}
  redis.pcall: {args: [{type: "..."}]}
  redis.acl_check_cmd: {args: [{type: "..."}]}
  redis.error_reply: {args: [{type: string}]}
  cjson.decode: {args: [{type: string}]}
  cjson.encode: {args: [{type: any}]}
  cmsgpack.pack: {args: [{type: any}]}
  cmsgpack.unpack: {args: [{type: string}]}
  struct.pack: {args: [{type: string}, {type: "..."}]}
  struct.unpack: {args: [{type: string}, {type: string}, {type: number}]}
  # Redis takes a table with `err` as an error's reply.
  error: {args: [{type: any}]}
