"""The English that the parser does not know."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


IRREGULAR_PARTICIPLES = _words("""
    beaten begun bent bitten blown borne bought bound bred broadcast broken brought built burnt
    burst cast caught chosen cut dealt done drawn dreamt driven drunk dug eaten fed felt flown
    flung forbidden foreseen forgiven forgotten forsaken fought found frozen given gotten grown
    heard held hewn hidden hit hung hurt kept knit known laid led left lent lit lost made meant met
    mown overcome overgrown overrun overseen overtaken overthrown paid put read rebuilt redone
    redrawn remade rewritten ridden run rung said seen sent set sewn shaken shorn shot shown shut
    slain slung sold sought sown spent spilt split spoken spread spun stolen strewn struck strung
    stuck stung sung sunk swept swung taken taught thrown told torn trodden understood undertaken
    undone upheld upset withdrawn withheld woken won worn woven written
""")
NOT_PARTICIPLES = _words("""
    bed bleed breed creed feed flatbed greed hatred hundred indeed infrared moped naked need reed
    riverbed rugged sacred seabed seaweed seed shed sled speed steed tweed weed wicked
""")
PARTICLES = _words("along apart around aside away back down in off on out over together up")

# Verbs with no natural passive, and intransitive ones that get an object only in a bad parse.
NO_PASSIVE = _words("""
    appear arrive be become come consist contain cost crouch dance depict die emerge equal exist
    face fall feature feel fit float flow gain get glow go graze grin happen have include jump
    kneel lack last laugh lay lean let lie live look lounge mean measure pose relax remain resemble
    rest rise seem shine sit skate skateboard ski sleep smile snowboard sport stand star stare stay
    suit swim talk travel trend total wait want weigh work
""")
IDIOMS = frozenset(
    (verb, noun)
    for verb, nouns in {
        "catch": "air",
        "make": "way face faces sense",
        "take": "place part care flight turns off time",
    }.items()
    for noun in nouns.split()
)
# "Oil painting portrait" parses just like "man wearing sunglasses". Where no determiner marks the
# start of the object, only these verbs are believed.
SURELY_TRANSITIVE = _words("""
    attack brush build buy carry catch chase chop cook cross cut deliver destroy display drink
    drive eat enjoy feed fight fill fix fly grab grill haul herd hit hold hug kick kiss make perform
    pet pick play pour prepare pull push read ride sell serve share slice smoke swing take throw
    toss use wash watch wear wield
""")
# "Driving down a street" has no object, though the parser often finds one.
MOTION = _words("""
    bike climb come cruise drive fly head hike march move race ride roll run sail slide speed stroll
    trek trudge walk
""")
PATHS = _words("hill mountain path ramp road sidewalk slope street track tracks trail")
# In "cutting a cake with a knife", the knife is no part of the object.
DONE_WITH_A_TOOL = _words("brush cut feed fill hit play share slice swing touch")
NOUNS_IN_ING = _words("bedding building ceiling clothing dressing frosting icing railing topping")
# In "watching a dog running", it is the dog that runs.
PERCEPTION = _words("hear observe see show watch")

PICTURES = _words("""
    art artwork cartoon closeup drawing footage illustration image painting photo photograph
    photography picture portrait poster render rendering scene screenshot sculpture shot sketch
    statue still view
""")
PEOPLE = _words("""
    adult athlete baby batter boy boys catcher chef child children couple crowd family female
    gentleman girl girls group guy guys kid kids knight ladies lady male man men officer people
    person pitcher player players rider skateboarder skier skiers snowboarder someone surfer
    teenager toddler warrior woman women worker
""")
# "A couple of dogs are", but "a plate of apples is".
QUANTITIES = _words("couple lot number")

OBJECT_CASE = {"i": "me", "he": "him", "she": "her", "we": "us", "they": "them"}
SUBJECT_CASE = {case: pronoun for pronoun, case in OBJECT_CASE.items()} | {"me": "I"}
PLURAL_PRONOUNS = _words("us them you these those both many several")
# These refer back to the subject, so they cannot move ahead of it.
BOUND_WORDS = _words("""
    his her its it's their own each another herself himself itself myself ourselves themselves
    yourself
""")
# Moving one of these across the verb changes what is denied or asked.
SCOPED_WORDS = _words("""
    any anybody anyone anything how neither no nobody none not nothing what where which who
    whom whose
""")
