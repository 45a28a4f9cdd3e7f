# words.pl ROUNDS FILE
use strict;

my ($rounds, $path) = @ARGV;
open my $file, '<', $path or die "$path: $!";
my @lines = <$file>;

for my $round (1 .. $rounds) {
    my (%count, %followers, $last);
    for my $line (@lines) {
        for my $word (map { lc } $line =~ /([A-Za-z']+)/g) {
            $count{$word}++;
            $followers{$last}{$word}++ if defined $last;
            $last = $word;
        }
    }
    my @common = (sort { $count{$b} <=> $count{$a} or $a cmp $b } keys %count)[0 .. 19];
    my $pattern = join '|', @common;
    my $changed = 0;
    $changed += (my $copy = $_) =~ s/\b($pattern)\b/ucfirst reverse $1/ge for @lines;
    printf "%s:%d ", $_, scalar keys %{ $followers{$_} } for @common;
    print "$changed\n";
}
