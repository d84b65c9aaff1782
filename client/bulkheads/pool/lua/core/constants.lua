-- What several files share. Times are in milliseconds, and most follow from how often a process calls.

-- A process that holds or waits calls at least this often. engine/lease.py has the same figure.
local RENEWAL_INTERVAL = 1000

-- It has missed a renewal: look for proof that it has ended. pool/state.py has the same figure.
local SUSPECT_AFTER = 2 * RENEWAL_INTERVAL

-- Long enough for every holder to notice a fault, connect again and report.
local RECOVERY_LENGTH = 3 * RENEWAL_INTERVAL

-- Its waiters are passed over. This is no longer than a recovery, so that nothing is granted to a process
-- which has yet to leave an old primary.
local SILENT_AFTER = RECOVERY_LENGTH

-- Nobody at all has called for so long that the fault may be Redis's or the network's.
local ALL_SILENT_AFTER = 2.5 * RENEWAL_INTERVAL

-- A process ends its own overdue permits, so one that is silent this long past maxHold holds nothing.
local MAX_HOLD_MARGIN = SILENT_AFTER + RENEWAL_INTERVAL

-- How long slots are kept for a process that has yet to confirm them.
local OFFER_LENGTH = 500

local MINUTE = 60000

-- What `account` and `index.change` are told to do.
local ADD = 1
local REMOVE = -1

-- The index's permanent member. It keeps the key in existence, as a migration in a Cluster needs, and proves
-- that the index is whole. Its length stops Redis from choosing an encoding that is searched linearly.
local MARKER = '!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!'

-- The prefixes under which the index lists waiters. Each key also has one, which starts with SPECIAL.
local ALL = 'q'
local NESTED = 'q-'
local ELIGIBLE = 'e'
-- Those whom an edit may concern: each key's waiters, and heavy or nested ones without a key.
local SPECIAL = 'k'
local KEYLESS = 'k-'
-- Under fair share: the eligible waiters by their keys' turns alone, and the keys by how many waiters they have.
local BY_TURN = 'v'
local BY_WAITERS = 'n'
-- By time: the waiters that their keys' rates or pauses hold back, and the keys whose records are kept.
local HELD = 'h'
local KEPT = 'r'

-- The characters with which a waiter's place in those lists begins, and which stand for its priority.
local RANK_LENGTH = 4

-- Under fair share, calls without a key count as this one. It is not UTF-8, so no caller can have it.
local NO_KEY = '\254'

-- The prefixes under which it lists sessions: live, silent with tickets, and idle.
local LIVE = 'l'
local SILENT = 's'
local IDLE = 'i'
