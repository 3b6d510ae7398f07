# Genomics: GC content in a sliding window, k-mer counts and open reading frames.
# %%
import random
import matplotlib.pyplot as plt
random.seed(11)
genome = ''.join(random.choices('ACGT', weights=[3, 2, 2, 3], k=300000))
stops = ['TAA', 'TAG', 'TGA']
complement = {'A': 'T', 'C': 'G', 'G': 'C', 'T': 'A'}

def gc_content(seq):
    gc = 0
    for base in seq:
        if base == 'G' or base == 'C':
            gc += 1
    return gc / len(seq) * 100

def reverse_complement(seq):
    return ''.join([complement[b] for b in reversed(seq)])
# %% dispatch
window = 500
gc = []
for start in range(0, len(genome) - window, 40):
    gc.append(gc_content(genome[start:start+window]))

kmers = {}
for i in range(len(genome) - 5):
    kmer = genome[i:i+6]
    if kmer in kmers:
        kmers[kmer] += 1
    else:
        kmers[kmer] = 1

orfs = []
for strand, seq in [('+', genome), ('-', reverse_complement(genome))]:
    for frame in range(3):
        begin = None
        for pos in range(frame, len(seq) - 2, 3):
            codon = seq[pos:pos+3]
            if codon == 'ATG' and begin is None:
                begin = pos
            elif codon in stops and begin is not None:
                if pos - begin >= 150:
                    orfs.append((strand, begin, pos + 3))
                begin = None
print(len(orfs), 'ORFs; commonest 6-mer', max(kmers, key=kmers.get))
# %%
plt.plot(gc)
plt.close()
