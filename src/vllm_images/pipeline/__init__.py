"""Operations share these steps, each of which is written once."""
