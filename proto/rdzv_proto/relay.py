"""The limits of a relay's stream. They are the same in both directions.

Each channel has a window of its own, so a member that floods, or never reads, holds up no other.
"""

SERVICE = "rdzv.v1.Relay"
CHANNELS = 1024  # Open at once.
FRAMES = 4 * CHANNELS  # In one bundle, and as many exits.
BUNDLE_BYTES = 4 * 2**20  # No frame is added to a bundle that holds this much.
PIECE_BYTES = 256 * 2**10  # Of data in one frame.
FRAME_COST = 4 * 2**10  # A frame with data costs this and its bytes.
WINDOW = 2**20  # Data is sent only while less than this cost has no credit.
CREDIT_AT = WINDOW // 2
