"""The SDK's side of campaigns. Whatever reads a user's files before a campaign starts is here."""
