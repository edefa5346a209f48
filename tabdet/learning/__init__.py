"""What the learners of all families share, from raw rows to a `Fitted`. No Lightning here."""
