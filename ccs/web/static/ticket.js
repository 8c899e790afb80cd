// The ticket that led here is spent. This is no module, so that it leaves the address before the page shows.
{
  const here = new URL(location);
  here.searchParams.delete("ticket");
  history.replaceState(null, "", here);
}
